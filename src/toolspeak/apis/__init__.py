"""Translates clients' APIs to the neutral vocabulary and back. Nothing here knows about any model."""
