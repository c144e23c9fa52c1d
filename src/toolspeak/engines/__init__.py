"""One adapter per engine protocol. An engine only turns a prompt into tokens; nothing here knows a model."""
