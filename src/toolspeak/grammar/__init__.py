"""Builds the grammar of one turn from a format and JSON Schemas.

The GBNF keeps to what every llama.cpp build accepts: characters rather than token rules, no left recursion, no
repetition of anything that can be empty, and no counted repetition near the engines' limit of 2,000.
"""
