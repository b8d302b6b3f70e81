"""What a scheduler must find in Placement for a port whose policy has minimums."""

from collections.abc import Sequence

from ml2core.api import (
    Attribute,
    Document,
    RequestContext,
    ResourceDict,
    ResourceExtension,
    Store,
    stored,
)
from ml2core.api.placement import TUNNEL_TRAIT, trait
from ml2core.api.rules import ADMIN

from .minimums import BANDWIDTH, MINIMUMS, policy_id_of
from .policies import Policies

_NAME = "resource_request"


def _add_requests(store: Store, views: Sequence[ResourceDict]) -> None:
    """One statement for a page in which some port has a policy, and one more for a minimum."""
    for view in views:
        view[_NAME] = None
    if not (named := {policy_id_of(view) for view in views} - {""}):
        return
    policies = store.get(Policies.name, named)
    with_minimums = {p["id"] for p in policies.values() if any(m.amounts(p) for m in MINIMUMS)}
    asking = [view for view in views if policy_id_of(view) in with_minimums]
    networks = store.get("network", (view["network_id"] for view in asking))
    for view in asking:
        # A list is read without a lock, so the network may have gone.
        if network := networks.get(view["network_id"]):
            view[_NAME] = _request(view, network, policies[policy_id_of(view)])


def _request(port: ResourceDict, network: Document, policy: Document) -> ResourceDict:
    physical = stored.segments_of(network)[0]["physical_network"]
    of_network = trait("PHYSNET", physical) if physical else TUNNEL_TRAIT
    of_port = trait("VNIC_TYPE", port["binding:vnic_type"])
    groups = [
        {
            "id": minimum.group_id(port, policy),
            # Bandwidth is a network device's, and a packet rate is the whole switch's.
            "required": [of_network, of_port] if minimum is BANDWIDTH else [of_port],
            "resources": amounts,
        }
        for minimum in MINIMUMS
        if (amounts := minimum.amounts(policy))
    ]
    return {"request_groups": groups, "same_subtree": [group["id"] for group in groups]}


class Ports(ResourceExtension):
    name = "port"
    attributes = (Attribute(_NAME, default=None, stored=False, read_rule=ADMIN),)
    aliases = {
        "port-resource-request": "What a port needs of Placement",
        "port-resource-request-groups": "A port's resource_request, in groups",
    }

    def complete_views(self, context: RequestContext, views: Sequence[ResourceDict]) -> None:
        _add_requests(self.core.store, views)
