"""Arguments that have one tag each: their description, their reader and their grammar."""
