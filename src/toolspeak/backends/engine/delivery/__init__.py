"""Decides which of the parser's events go to the client, and when."""
