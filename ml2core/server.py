"""Build one server from its configuration."""
