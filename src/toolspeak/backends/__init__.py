"""The servers that run models. An engine and a Chat upstream are two implementations of one `Backend`."""
