"""The backend for an upstream: a server that has only a Chat API, and so writes the prompt itself."""
