"""The policies of floating IPs and of routers' gateways. The router service stores their ids."""

from collections.abc import Iterator, Sequence
from typing import Any

from ml2core.api import (
    Attribute,
    Change,
    Document,
    Edit,
    Reference,
    RequestContext,
    ResourceDict,
    ResourceExtension,
    Write,
)

from .policies import Policies

_OWN, _NETWORKS = "qos_policy_id", "qos_network_policy_id"


class Routers(ResourceExtension):
    name = "router"
    references = (Reference(f"external_gateway_info.{_OWN}", Policies.name),)
    aliases = {"qos-gateway-ip": "A QoS policy on a router's gateway"}


class FloatingIps(ResourceExtension):
    """Like a port, it keeps a copy of its network's policy id."""

    name = "floatingip"
    attributes = (Attribute(_NETWORKS),)
    references = (
        Reference(_OWN, Policies.name),
        Reference(_NETWORKS, Policies.name, lock=None, on_delete=None),
    )
    aliases = {
        "qos-fip": "A QoS policy on a floating IP",
        "qos-fip-network-policy": "A floating IP shows its network's QoS policy",
    }

    def prepare(self, write: Write, edits: Sequence[Edit]) -> None:
        for new in (edit.document for edit in edits if edit.document and not edit.original):
            new[_NETWORKS] = write.get_one("network", new["floating_network_id"]).get(_OWN)

    def recompute(self, documents: Sequence[Document]) -> Iterator[Document]:
        networks = self.core.store.get("network", (f["floating_network_id"] for f in documents))
        for floating in documents:
            network = networks.get(floating["floating_network_id"], {})
            is_kept = _NETWORKS in floating and network.get("router:external")
            yield floating | {_NETWORKS: network.get(_OWN)} if is_kept else floating

    def complete_views(self, context: RequestContext, views: Sequence[ResourceDict]) -> None:
        """One that is older than the attribute has no copy."""
        if older := [view for view in views if _NETWORKS not in view]:
            networks = self.core.store.get("network", (v["floating_network_id"] for v in older))
            for view in older:
                view[_NETWORKS] = networks.get(view["floating_network_id"], {}).get(_OWN)


class ExternalNetworks(ResourceExtension):
    name = "network"

    def changed(self, write: Write, changes: Sequence[Change]) -> None:
        for change in changes:
            network = change.current
            # Those that stay on an internal network catch up when it is external again.
            if network["router:external"] and change.alters(_OWN, "router:external"):
                on_it = (
                    self.core.store.columns("floatingip")["floating_network_id"] == network["id"]
                )
                found = write.find("floatingip", on_it)
                locked = write.lock("floatingip", (each["id"] for each in found)).values()
                for floating in locked:
                    write.amend("floatingip", floating | {_NETWORKS: network[_OWN]})
                routers: Any = self.core.get_service_plugin("router")
                routers.tell_agents(write, {f["router_id"] for f in locked} - {None})
