"""The agents that `config` and `launch` connect to a gateway."""
