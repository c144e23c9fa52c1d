"""Runs a model on mlx-lm, in a child process. Only `wire.py` is imported by the gateway itself.

mlx-lm's own server cannot be used, because it takes the reasoning and the calls out of plain completions.
"""
