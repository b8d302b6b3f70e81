"""RBAC policies: sharing a resource with chosen projects."""

from .shareable import parts

__all__ = ["parts"]
