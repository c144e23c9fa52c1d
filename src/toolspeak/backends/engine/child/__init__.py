"""Runs an engine as a child process. `embedded.py` and `watchdog.py` are scripts, and are run by their paths."""
