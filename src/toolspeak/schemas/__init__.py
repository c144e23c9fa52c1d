"""Reads JSON Schema: its normal form, shapes, patterns and their automata, and validation."""
