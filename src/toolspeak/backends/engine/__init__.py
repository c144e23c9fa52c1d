"""The backend for an inference engine, where toolspeak writes the prompt, sends a grammar and parses the tokens."""
