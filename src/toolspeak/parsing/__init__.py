"""Turns a model's output into events.

The readers here are generators, written as if the whole output were at hand: each one yields when it needs more text.
So there is one parser for streams and whole texts, and its result cannot depend on where the pieces were cut. An event
is never withdrawn, and no text is read more than a fixed number of times.
"""
