"""The whole of toolspeak for a Python program, with no server in between."""
