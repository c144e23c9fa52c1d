"""The wire protocols of clients, to the neutral vocabulary and back. Nothing here knows a model."""
