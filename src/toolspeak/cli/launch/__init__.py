"""`toolspeak launch`, which runs an agent on a gateway of its own."""
