"""Turns a request into the exact prompt, through the model's own template."""
