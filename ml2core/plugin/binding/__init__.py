"""Binding a port to a host, and the status that follows from it."""
