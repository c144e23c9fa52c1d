"""The application itself: everything between a request and the events of its reply. It knows no HTTP server."""
