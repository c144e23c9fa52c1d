"""Run each from the repository's root: uv run python -m benchmarks.NAME"""
