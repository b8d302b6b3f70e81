"""RBAC policies: sharing a resource with chosen projects."""
