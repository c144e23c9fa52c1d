"""The inspector: a web page that shows recent turns, and the routes that it reads."""
