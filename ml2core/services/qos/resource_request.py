"""What a scheduler must find in Placement for a port with minimum-bandwidth rules."""

from collections.abc import Sequence

from ml2core.api import Attribute, RequestContext, ResourceDict, ResourceExtension, Store, stored
from ml2core.api.placement import TUNNEL_TRAIT, trait
from ml2core.api.rules import ADMIN

from .minimums import amounts, group_id, policy_id_of
from .policies import Policies

_NAME = "resource_request"


def _add_requests(store: Store, views: Sequence[ResourceDict]) -> None:
    """One statement for a page in which some port has a policy, and one more for a minimum."""
    for view in views:
        view[_NAME] = None
    if not (named := {policy_id_of(view) for view in views} - {""}):
        return
    policies = store.get(Policies.name, named)
    asking = [view for view in views if amounts(policies.get(policy_id_of(view)))]
    networks = store.get("network", (view["network_id"] for view in asking))
    for view in asking:
        policy = policies[policy_id_of(view)]
        # A list is read without a lock, so the network may have gone.
        if network := networks.get(view["network_id"]):
            physical = stored.segments_of(network)[0]["physical_network"]
            group = {
                "id": group_id(view, policy),
                "required": [
                    trait("PHYSNET", physical) if physical else TUNNEL_TRAIT,
                    trait("VNIC_TYPE", view["binding:vnic_type"]),
                ],
                "resources": amounts(policy),
            }
            view[_NAME] = {"request_groups": [group], "same_subtree": [group["id"]]}


class Ports(ResourceExtension):
    name = "port"
    attributes = (Attribute(_NAME, default=None, stored=False, read_rule=ADMIN),)
    aliases = {
        "port-resource-request": "What a port needs of Placement",
        "port-resource-request-groups": "A port's resource_request, in groups",
    }

    def complete_views(self, context: RequestContext, views: Sequence[ResourceDict]) -> None:
        _add_requests(self.core.store, views)
