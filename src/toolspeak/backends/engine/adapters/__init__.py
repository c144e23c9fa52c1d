"""One adapter for each engine protocol. An adapter turns a prompt into tokens, and knows nothing of any model."""
