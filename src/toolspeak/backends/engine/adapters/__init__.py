"""One adapter for each engine protocol. An adapter sends a prompt and yields tokens, and knows nothing of any model."""
