"""The server's part of the metadata service."""
