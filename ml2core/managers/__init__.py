"""Load the configured drivers and call them."""
