"""A journal in one file, or in memory."""
