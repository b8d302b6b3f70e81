"""The history of this service's table."""
