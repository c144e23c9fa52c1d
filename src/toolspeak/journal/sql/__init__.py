"""The journal, in SQL that both SQLite and PostgreSQL understand. Each of them supplies a `Connection`."""
