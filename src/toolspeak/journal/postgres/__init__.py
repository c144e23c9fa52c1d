"""A journal in PostgreSQL, which gateways on several machines can share."""
