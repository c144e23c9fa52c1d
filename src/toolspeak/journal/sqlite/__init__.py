"""The journal in SQLite, in a file or in memory."""
