"""The dialects in which a call writes its arguments."""
