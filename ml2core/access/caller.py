"""What authentication finds out."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from ml2core.api import ApiError


@dataclass(frozen=True)
class Caller:
    project_id: str
    user_id: str | None
    roles: tuple[str, ...]
    #: Of the service that acts on the user's behalf, if one does.
    service_roles: tuple[str, ...] = ()
    #: What else a policy's rule may ask about, such as `project_name`.
    details: Mapping[str, Any] = field(default_factory=dict, compare=False)
    #: What the policy has worked out about this caller, for as long as the caller is remembered.
    memo: dict[str, Any] = field(default_factory=dict, compare=False, repr=False)

    def credentials(self) -> dict[str, Any]:
        """The caller as oslo.policy takes it, under each name that Neutron has used."""
        return {
            **self.details,
            **dict.fromkeys(("project_id", "tenant_id", "tenant"), self.project_id),
            **dict.fromkeys(("user_id", "user"), self.user_id),
            "roles": list(self.roles),
            "service_roles": list(self.service_roles),
        }


class HTTPUnauthorized(ApiError):
    status = 401
    default_message = "The request needs valid credentials."

    def __init__(self, challenge: str) -> None:
        super().__init__()
        self.headers = {"WWW-Authenticate": challenge}
