"""Tests the tool calling of any OpenAI-compatible endpoint."""
