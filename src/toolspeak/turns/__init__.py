"""Runs one turn: render, generate, parse, validate, and continue if need be."""
