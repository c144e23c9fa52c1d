"""Gets models and templates from disk or from Hugging Face."""
