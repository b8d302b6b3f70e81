"""Mechanism drivers apply what the type drivers decided to a real backend."""

import contextlib
import uuid
from collections.abc import Mapping, Sequence
from typing import Any

from . import constants, placement
from .contexts import (
    HostContext,
    NetworkContext,
    PortContext,
    ResourceContext,
    ResourceDict,
    SubnetContext,
)
from .dataplane import Dataplane
from .driver import Driver
from .router_placement import RouterPlacement


class MechanismDriver(Driver):
    """A driver that binds ports, or applies networks and ports to a backend.

    Override only the hooks that you need. Every driver is called for every resource.

    Every kind of resource has the six hooks that are listed here for networks, subnets and ports:
    define `create_security_group_postcommit`, `delete_router_precommit` and so on. Those get a
    `ResourceContext`.

    A precommit hook runs inside the transaction. It checks the change and writes the driver's own
    tables; it must not block or talk to anything outside, and may run again after a deadlock.
    Raising rolls the whole request back.

    A postcommit hook tells the backend. It is called at least once for every committed change, in
    order, and again if it raises; so it must be idempotent. A delete hook must succeed even if the
    create never reached the backend.
    """

    #: Run the postcommit hooks in the background. They then never delay a request, undo a create or
    #: keep a freed id from being reused.
    deferred: bool = False

    #: Its backend runs the routers, so none is given to an L3 agent.
    runs_routers: bool = False

    #: With it, the routes of L3 agents show and change where the backend runs each router, and
    #: routers are `ha`. Set it before `initialize`.
    router_placement: RouterPlacement | None = None

    #: How its backend treats packets. With None, `ml2 explain` says that it cannot know.
    dataplane: Dataplane | None = None

    #: `update_port_postcommit` is also called when a port gets or loses an inactive binding.
    follows_inactive_bindings: bool = False

    #: False if `finish_resync_postcommit` compares everything itself. A resync is then only that.
    needs_replay: bool = True

    #: A UUID of the driver's own, which never changes. With it, the bandwidth that agents of
    #: `agent_type` report reaches Placement, marked with `supported_vnic_types`.
    resource_provider_uuid5_namespace: uuid.UUID | None = None
    agent_type: str = ""
    supported_vnic_types: Sequence[str] = (constants.VNIC_NORMAL,)

    #: False if a port that it has bound cannot become, or cease to be, the parent of a trunk.
    can_trunk_bound_port: bool = True

    @property
    def connectivity(self) -> str:
        """One of l2, l3 and legacy. Only l2 drivers are offered a port that has no address."""
        return "legacy"

    def bind_port(self, context: PortContext) -> None:
        """Call `set_binding`, `continue_binding` or `decline` on the context.

        It runs outside any transaction and its result may be dropped, so program the backend in
        `update_port_postcommit`, not here.
        """

    def check_vlan_transparency(self, context: NetworkContext) -> bool | None:
        """Whether the network can carry its ports' VLAN tags. None leaves the decision to other
        drivers.
        """
        return None

    def get_standard_device_mappings(self, agent: ResourceDict) -> Mapping[str, list[str]]:
        """The agent's devices by physical network, for Placement."""
        return {}

    def responsible_for_ports_allocation(self, context: PortContext) -> bool:
        """Whether the providers in the binding profile's `allocation` are all this driver's.

        By default each must be that of exactly one of its enabled agents on the port's host.
        """
        if (namespace := self.resource_provider_uuid5_namespace) is None:
            return False
        own: list[str] = []
        for agent in context.host_agents(self.agent_type):
            # An agent whose report is malformed has no providers.
            with contextlib.suppress(ValueError):
                places = placement.Report.of(agent).inventories if agent["admin_state_up"] else ()
                own += (placement.provider_id(namespace, *place) for place in places)
        allocated = placement.allocated_providers(context.current)
        return bool(allocated) and all(own.count(provider) == 1 for provider in allocated)

    def order_key(self, context: Any) -> str | None:
        """Postcommit calls with the same key arrive one at a time, in the order of their commits.

        Calls for one resource always do. It is called inside the transaction, with the context of
        each postcommit hook that the driver has; `context.kind` tells them apart.
        """
        return None

    def wants_postcommit(self, context: Any) -> bool:
        """Return False to skip the postcommit call for this change, and its journal entry.

        It is called at the same point as `order_key`.
        """
        return True

    def postcommit_batch(self, calls: Sequence[tuple[str, ResourceContext]]) -> None:
        """For a deferred driver: take several calls at once, in place of their hooks.

        Each is a hook's name and its context, and they are in order. If this method raises
        `ServiceUnavailable`, all are made again later. After any other error they go to their hooks
        one by one, as a single call does.
        """

    def refresh_network_postcommit(self, context: HostContext) -> None:
        """Called when a host's agent may have lost its state for a network on which it has ports.

        The agent has appeared, restarted, come back from being dead, changed its settings or been
        deleted, or it has wired an ACTIVE port again. The call is always made in the background.
        """

    def finish_resync_postcommit(self, context: ResourceContext) -> None:
        """Called when a resync has replayed every resource. Anything else in the backend can now be
        removed.
        """

    def create_network_precommit(self, context: NetworkContext) -> None:
        pass

    def create_network_postcommit(self, context: NetworkContext) -> None:
        pass

    def update_network_precommit(self, context: NetworkContext) -> None:
        pass

    def update_network_postcommit(self, context: NetworkContext) -> None:
        pass

    def delete_network_precommit(self, context: NetworkContext) -> None:
        pass

    def delete_network_postcommit(self, context: NetworkContext) -> None:
        pass

    def create_subnet_precommit(self, context: SubnetContext) -> None:
        pass

    def create_subnet_postcommit(self, context: SubnetContext) -> None:
        pass

    def update_subnet_precommit(self, context: SubnetContext) -> None:
        pass

    def update_subnet_postcommit(self, context: SubnetContext) -> None:
        pass

    def delete_subnet_precommit(self, context: SubnetContext) -> None:
        pass

    def delete_subnet_postcommit(self, context: SubnetContext) -> None:
        pass

    def create_port_precommit(self, context: PortContext) -> None:
        pass

    def create_port_postcommit(self, context: PortContext) -> None:
        pass

    def update_port_precommit(self, context: PortContext) -> None:
        pass

    def update_port_postcommit(self, context: PortContext) -> None:
        pass

    def delete_port_precommit(self, context: PortContext) -> None:
        pass

    def delete_port_postcommit(self, context: PortContext) -> None:
        pass
