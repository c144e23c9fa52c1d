"""The ways in which a turn arranges its reasoning, its text and its calls."""
