"""Test drivers against a real server, with no cloud at hand."""

from .cloud import ApiClient, Cloud, Reply, RequestFailed

__all__ = ["ApiClient", "Cloud", "Reply", "RequestFailed"]
