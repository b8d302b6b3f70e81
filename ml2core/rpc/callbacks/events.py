"""What has happened to a pushed resource."""

from typing import Final

CREATED: Final = "created"
UPDATED: Final = "updated"
DELETED: Final = "deleted"
VALID: Final = (CREATED, UPDATED, DELETED)
