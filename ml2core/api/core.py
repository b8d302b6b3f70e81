"""What a driver may ask of the server, as `self.core`."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

from .bus import Bus, Producer
from .contexts import ActivePort, RequestContext, ResourceDict
from .shapes import Network, Port, Segment, Subnet
from .writes import Document, Store, Write

if TYPE_CHECKING:
    import sqlalchemy as sa
    from oslo_config import cfg
    from sqlalchemy.orm import Session

#: Attribute names, each with the values of which any may match, as in the API's query string.
Filters = Mapping[str, Sequence[Any]]


_D = TypeVar("_D")


class IdPool(Protocol):
    """The integers in use. What a transaction changes is rolled back with it.

    Only what is taken is stored, so the ranges may be of any size and change at any time.
    """

    def take(self, number: int) -> bool:
        """Take this number. False if it is in use."""

    def take_free(self, ranges: Iterable[tuple[int, int]]) -> int | None:
        """Take the lowest free number of the first inclusive range that has one."""

    def give_back(self, number: int) -> bool:
        """Free this number. False if it was not in use."""

    def count_taken(self, ranges: Iterable[tuple[int, int]]) -> int:
        """How many numbers of these disjoint ranges are in use."""


class Core(Protocol):
    """The server's API for drivers and plugins, which have it as `self.core`.

    Called from a precommit hook, each method joins the write's transaction.
    """

    @property
    def conf(self) -> cfg.ConfigOpts:
        """The server's configuration, with the driver's own options."""

    @property
    def bus(self) -> Bus:
        """For a driver's own messages. Send from postcommit hooks, never in a transaction."""

    @property
    def producer(self) -> Producer:
        """For pushing versioned objects to agents, and answering their pulls."""

    @property
    def store(self) -> Store:
        """For a service plugin: the stored resources, and writes of its own."""

    @property
    def fixed_ips(self) -> sa.FromClause:
        """To read with `store.select`: each fixed IP's `port_id`, `subnet_id` and `ip_address`."""

    @property
    def mechanism_drivers(self) -> Mapping[str, Any]:
        """The loaded drivers by name, in the configured order."""

    def get_service_plugin(self, name: str) -> Any | None:
        """The loaded plugin of this name, for one that offers others methods of its own."""

    def load_drivers(
        self, group: str, base: type[_D], section: str, option: str
    ) -> Mapping[str, _D]:
        """A service plugin's own drivers: those of an entry-point group that an option lists.

        Call it before `initialize`. They are initialized after the plugins, and their workers run.
        """

    def get_mechanism_driver(self, name: str) -> Any | None:
        """The loaded driver of this name, for one that offers others methods of its own."""

    def transaction(self) -> AbstractContextManager[Session]:
        """A session that commits at the end of the block, or rolls back if it raises."""

    def pool(self, name: str, *, exclusive: bool = True) -> IdPool:
        """The pool of this name, which starts empty. Outside a transaction it can only count.

        With `exclusive=False` other writes can take from it meanwhile, and so do not wait for this
        one. A number that is released is then free only after the commit.
        """

    def get_resource(self, context: RequestContext, kind: str, resource_id: str) -> ResourceDict:
        """One resource of any kind, such as "router" or "qos_policy". Raises `NotFound`."""

    def get_resources(
        self, context: RequestContext, kind: str, filters: Filters | None = None
    ) -> list[ResourceDict]:
        """The resources of a kind, from every project. A kind that is turned off has none."""

    def update_status(
        self, context: RequestContext, kind: str, resource_id: str, status: str
    ) -> str | None:
        """Set the status of a router, a floating IP or any other resource that has one.

        Returns its id; None if it is gone.
        """

    def report_agent(self, context: RequestContext, state: Mapping[str, Any]) -> str:
        """A heartbeat for an agent that is not on the bus. Returns "new", "alive" or "revived".

        `state` has its `agent_type`, `host`, `binary` and `configurations`. It may have the `id`
        for a new agent. With `alive` False the agent is dead at once, and "dead" is returned.
        """

    def request_resync(self, driver: Any) -> None:
        """Replay every resource to this mechanism driver, usually `self`, in the background.

        It survives a restart. Requests made while one is under way are merged into one more resync.
        """

    def get_network(self, context: RequestContext, network_id: str) -> Network:
        """The network with this id. Raises `NotFound`, as `get_subnet` and `get_port` do."""

    def get_subnet(self, context: RequestContext, subnet_id: str) -> Subnet: ...

    def get_port(self, context: RequestContext, port_id: str) -> Port: ...

    def get_networks(
        self, context: RequestContext, filters: Filters | None = None
    ) -> list[Network]: ...

    def get_subnets(
        self, context: RequestContext, filters: Filters | None = None
    ) -> list[Subnet]: ...

    def get_ports(self, context: RequestContext, filters: Filters | None = None) -> list[Port]: ...

    def get_agents(
        self, context: RequestContext, filters: Filters | None = None
    ) -> list[ResourceDict]: ...

    def get_network_segments(
        self, context: RequestContext, network_id: str, filter_dynamic: bool | None = False
    ) -> list[Segment]:
        """The network's own segments; with True its dynamic ones; with None all."""

    def get_ports_on_segment(self, context: RequestContext, segment: Segment) -> list[Port]:
        """The ports that are bound to this stored segment, at any level."""

    def get_active_ports(
        self,
        context: RequestContext,
        network_ids: Iterable[str],
        host: str | None = None,
        port_ids: Iterable[str] | None = None,
    ) -> list[ActivePort]:
        """The bound and ACTIVE ports of these networks: all, one host's, or those of `port_ids`."""

    def update_port(
        self, context: RequestContext, port_id: str, changes: Mapping[str, Any]
    ) -> Port:
        """Change a port as a PUT would, hooks and binding included."""

    def try_binding(
        self,
        context: RequestContext,
        port_id: str,
        wanted: Callable[[Document], Document],
        keep: Callable[[Write, Document, Document], _D],
    ) -> _D:
        """Have the drivers bind a port, and let the caller decide what to do with the result.

        `wanted(port)` gives the binding's host, VNIC type and profile, or a binding that is bound
        already. `keep(write, port, binding)` gets the result, bound or failed, and its value is
        returned. Both see the locked port and may raise. Drivers are asked again if it changes.
        """

    def update_port_status(
        self, context: RequestContext, port_id: str, status: str, host: str | None = None
    ) -> str | None:
        """Set a port's status, and return its id. If the port is gone or is not on `host`, change
        nothing and return None.
        """

    def add_provisioning_component(
        self, context: RequestContext, object_id: str, object_type: str, entity: str
    ) -> None:
        """Keep a port (`object_type` is "port") from ACTIVE until `entity` completes."""

    def remove_provisioning_component(
        self, context: RequestContext, object_id: str, object_type: str, entity: str
    ) -> None:
        """Drop the block, and leave the port's status alone."""

    def provisioning_complete(
        self, context: RequestContext, object_id: str, object_type: str, entity: str
    ) -> None:
        """Drop the block. With none left, a bound and enabled port becomes ACTIVE.

        Raises inside a transaction: the backend cannot be ready before the commit.
        """

    def complete_ports(self, context: RequestContext, port_ids: Iterable[str], entity: str) -> None:
        """Call `provisioning_complete` for many ports in one write. Ports without the block are
        skipped.
        """

    def is_object_blocked(
        self, context: RequestContext, object_id: str, object_type: str
    ) -> bool: ...
