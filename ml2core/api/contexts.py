"""What a hook is told about the request and the resource."""

from __future__ import annotations

import uuid
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

from .shapes import BindingLevels, Network, Port, Subnet
from .shapes import Segment as Segment

if TYPE_CHECKING:
    from sqlalchemy.orm import Session

#: A resource of any kind, with the keys that the API shows.
ResourceDict = dict[str, Any]


class ActivePort(NamedTuple):
    """The few attributes of a port that forwarding needs, so that thousands are quick to read."""

    id: str
    network_id: str
    host: str
    bottom_segment: Segment
    mac_address: str
    ip_addresses: tuple[str, ...]
    revision_number: int
    updated_at: str


def _no_transaction() -> Session:
    raise RuntimeError(
        "plugin_context.session is open only inside the transaction; "
        "elsewhere use `with self.core.transaction() as session`"
    )


@dataclass(frozen=True, kw_only=True)
class RequestContext:
    """Who asked for a change. The default is the service itself, which may do everything."""

    request_id: str = field(default_factory=lambda: f"req-{uuid.uuid4()}")
    project_id: str | None = None
    user_id: str | None = None
    roles: tuple[str, ...] = ()
    is_admin: bool = True
    _viewer: object = field(default=None, repr=False, compare=False)
    _session: Callable[[], Session] = field(default=_no_transaction, repr=False, compare=False)

    @property
    def session(self) -> Session:
        """The write's transaction, for a driver's own tables. Only before the commit."""
        return self._session()

    @property
    def sees_all(self) -> bool:
        """Whether the caller may see every project's resources."""
        return self._viewer is None

    def to_dict(self) -> dict[str, Any]:
        return {
            "request_id": self.request_id,
            "project_id": self.project_id,
            "user_id": self.user_id,
            "roles": list(self.roles),
            "is_admin": self.is_admin,
        }


class ResourceContext(ABC):
    """The context that a hook gets for a resource's change.

    Each driver gets its own copy, so changes to these dicts affect no one else.
    """

    #: As in the name of the hook, such as "port" or "qos_policy".
    kind: str

    @property
    @abstractmethod
    def current(self) -> ResourceDict:
        """The resource after the change; for a delete, its last state."""

    @property
    @abstractmethod
    def original(self) -> ResourceDict | None:
        """The resource before an update, otherwise None."""

    @property
    @abstractmethod
    def plugin_context(self) -> RequestContext:
        """The request that made the change."""


class NetworkContext(ResourceContext):
    """What a network's hooks get: the network, and its segments."""

    @property
    @abstractmethod
    def current(self) -> Network: ...  # type: ignore[override]

    @property
    @abstractmethod
    def original(self) -> Network | None: ...  # type: ignore[override]

    @property
    @abstractmethod
    def network_segments(self) -> list[Segment]:
        """The network's own segments, in order. Dynamic ones are left out."""


class HostContext(NetworkContext):
    """A network, and a host that has ports on it."""

    @property
    @abstractmethod
    def host(self) -> str: ...

    @property
    @abstractmethod
    def original_agent(self) -> ResourceDict | None:
        """The host's agent as it was, if its settings have changed or it has been deleted."""

    @property
    @abstractmethod
    def original_ports(self) -> list[ActivePort]:
        """What `original_agent` served here. Since then they, and the network, may have gone."""


class SubnetContext(ResourceContext):
    """What a subnet's hooks get: the subnet, and its network."""

    @property
    @abstractmethod
    def current(self) -> Subnet: ...  # type: ignore[override]

    @property
    @abstractmethod
    def original(self) -> Subnet | None: ...  # type: ignore[override]

    @property
    @abstractmethod
    def network(self) -> NetworkContext:
        """The subnet's network."""


class PortContext(ResourceContext):
    """What a port's hooks and `bind_port` get: the port, its network and its binding.

    The `original_*` members are None outside the update hooks.
    """

    @property
    @abstractmethod
    def current(self) -> Port: ...  # type: ignore[override]

    @property
    @abstractmethod
    def original(self) -> Port | None: ...  # type: ignore[override]

    @property
    @abstractmethod
    def network(self) -> NetworkContext:
        """The port's network."""

    @property
    @abstractmethod
    def binding_levels(self) -> BindingLevels | None:
        """`bound_driver` and `bound_segment` of each level, top first; None if unbound."""

    @property
    @abstractmethod
    def original_binding_levels(self) -> BindingLevels | None:
        """The levels before an update."""

    @property
    @abstractmethod
    def segments_to_bind(self) -> list[Segment]:
        """The segments on offer. Empty outside `bind_port`."""

    @abstractmethod
    def host_agents(self, agent_type: str) -> list[ResourceDict]:
        """The agents of this type on the port's host, dead and disabled ones included."""

    @abstractmethod
    def set_binding(
        self, segment_id: str, vif_type: str, vif_details: dict[str, Any], status: str | None = None
    ) -> None:
        """Complete the binding on an offered segment. `status` becomes the port's."""

    @abstractmethod
    def continue_binding(self, segment_id: str, next_segments_to_bind: Sequence[Segment]) -> None:
        """Bind this level on an offered segment, and offer these segments to the next."""

    @abstractmethod
    def decline(self, reason: str) -> None:
        """Say why `bind_port` does not bind, in words for the operator's `ml2 explain`."""

    @abstractmethod
    def allocate_dynamic_segment(self, segment: Segment) -> Segment:
        """The network's dynamic segment that matches; it is reserved if there is none yet."""

    @abstractmethod
    def release_dynamic_segment(self, segment_id: str) -> None:
        """Free a dynamic segment, even if other ports use it. An unknown id is ignored."""

    @property
    def status(self) -> str:
        return self.current["status"]

    @property
    def host(self) -> str:
        return self.current["binding:host_id"]

    @property
    def vif_type(self) -> str:
        return self.current["binding:vif_type"]

    @property
    def vif_details(self) -> dict[str, Any]:
        return dict(self.current["binding:vif_details"])

    @property
    def original_status(self) -> str | None:
        return self.original["status"] if self.original else None

    @property
    def original_host(self) -> str | None:
        return self.original["binding:host_id"] if self.original else None

    @property
    def original_vif_type(self) -> str | None:
        return self.original["binding:vif_type"] if self.original else None

    @property
    def original_vif_details(self) -> dict[str, Any] | None:
        return self.original["binding:vif_details"] if self.original else None

    @property
    def top_bound_segment(self) -> Segment | None:
        return _segment_at(self.binding_levels, 0)

    @property
    def bottom_bound_segment(self) -> Segment | None:
        return _segment_at(self.binding_levels, -1)

    @property
    def original_top_bound_segment(self) -> Segment | None:
        return _segment_at(self.original_binding_levels, 0)

    @property
    def original_bottom_bound_segment(self) -> Segment | None:
        return _segment_at(self.original_binding_levels, -1)


def _segment_at(levels: BindingLevels | None, index: int) -> Segment | None:
    return levels[index]["bound_segment"] if levels else None
