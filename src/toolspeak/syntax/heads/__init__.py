"""The ways in which a call names its tool."""
