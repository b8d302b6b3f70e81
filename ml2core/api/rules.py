"""Checks in oslo.policy's language, as defaults for who may read or set an attribute."""

from typing import Final

__all__ = ["ADMIN", "ADMIN_OR_SERVICE", "MANAGER", "MEMBER", "NETWORK_MEMBER", "READER"]

ADMIN: Final = "rule:admin_only"
#: Another service, such as Nova or Ironic, acts for every project.
ADMIN_OR_SERVICE: Final = f"{ADMIN} or rule:service_api"

#: An admin, or anyone with this role in the resource's project.
MANAGER: Final = f"{ADMIN} or (role:manager and rule:owner)"
MEMBER: Final = f"{ADMIN} or (role:member and rule:owner)"
READER: Final = f"{ADMIN} or (role:reader and rule:owner)"

#: An admin, a service, or a member of the project that owns the resource's network.
NETWORK_MEMBER: Final = f"{ADMIN_OR_SERVICE} or (role:member and rule:network_owner)"
