"""One adapter for each upstream protocol. An adapter sends a Chat request and yields typed pieces of the response."""
