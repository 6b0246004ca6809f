"""The server's links to its devices."""
