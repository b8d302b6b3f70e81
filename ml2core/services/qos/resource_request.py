"""What a scheduler must find in Placement for a port with minimum-bandwidth rules."""

import uuid
from collections.abc import Iterable, Sequence

import sqlalchemy as sa

from ml2core.api import (
    Attribute,
    Conflict,
    Document,
    Edit,
    RequestContext,
    ResourceDict,
    ResourceExtension,
    Store,
    Write,
    stored,
)
from ml2core.api.placement import BANDWIDTH_CLASSES, TUNNEL_TRAIT, trait
from ml2core.api.rules import ADMIN

from . import tables
from .policies import Policies
from .rules import MinimumBandwidths

_NAME = "resource_request"


def _policy_id(port: Document) -> str:
    return port.get("qos_policy_id") or port.get("qos_network_policy_id") or ""


def _minimums(policy: Document | None) -> list[Document]:
    rules = policy["rules"] if policy else ()
    return [rule for rule in rules if rule["type"] == MinimumBandwidths.rule_type]


def _resources(policy: Document | None) -> dict[str, int]:
    # Placement refuses a request for nothing.
    rules = [rule for rule in _minimums(policy) if rule["min_kbps"]]
    return {BANDWIDTH_CLASSES[rule["direction"]]: rule["min_kbps"] for rule in rules}


def _add_requests(store: Store, views: Sequence[ResourceDict]) -> None:
    """One statement for a page in which some port has a policy, and one more for a minimum."""
    for view in views:
        view[_NAME] = None
    if not (named := {_policy_id(view) for view in views} - {""}):
        return
    policies = store.get(Policies.name, named)
    asking = [view for view in views if _resources(policies.get(_policy_id(view)))]
    networks = store.get("network", (view["network_id"] for view in asking))
    for view in asking:
        policy = policies[_policy_id(view)]
        # A list is read without a lock, so the network may have gone.
        if network := networks.get(view["network_id"]):
            physical = stored.segments_of(network)[0]["physical_network"]
            rule_ids = ":".join(rule["id"] for rule in _minimums(policy))
            group = {
                "id": str(uuid.uuid5(uuid.UUID(view["id"]), rule_ids)),
                "required": [
                    trait("PHYSNET", physical) if physical else TUNNEL_TRAIT,
                    trait("VNIC_TYPE", view["binding:vnic_type"]),
                ],
                "resources": _resources(policy),
            }
            view[_NAME] = {"request_groups": [group], "same_subtree": [group["id"]]}


def _allocation(port: Document) -> object:
    return port["binding:profile"].get("allocation")


def _grows(old: Document | None, new: Document | None) -> bool:
    before = _resources(old)
    return any(kbps > before.get(name, 0) for name, kbps in _resources(new).items())


def _refuse_if_allocated(affected: Iterable[Document]) -> None:
    for port in filter(_allocation, affected):
        raise Conflict(
            f"Port {port['id']} would be promised more bandwidth than was allocated to it in "
            "Placement. Detach the port first.",
            error_type="QosPlacementAllocationConflict",
        )


def _switch_grows(write: Write, old_id: str | None, new_id: str | None) -> bool:
    if not new_id or new_id == old_id:
        return False
    policies = write.get(Policies.name, [old_id or "", new_id])
    return _grows(policies.get(old_id or ""), policies.get(new_id))


class Ports(ResourceExtension):
    name = "port"
    attributes = (Attribute(_NAME, default=None, stored=False, read_rule=ADMIN),)
    aliases = {
        "port-resource-request": "What a port needs of Placement",
        "port-resource-request-groups": "A port's resource_request, in groups",
    }

    def complete_views(self, context: RequestContext, views: Sequence[ResourceDict]) -> None:
        _add_requests(self.core.store, views)

    def prepare(self, write: Write, edits: Sequence[Edit]) -> None:
        for old, new in _updates(edits):
            kept = _allocation(new) and _allocation(new) == _allocation(old)
            if kept and _switch_grows(write, _policy_id(old), _policy_id(new)):
                _refuse_if_allocated([new])


class Networks(ResourceExtension):
    name = "network"

    def prepare(self, write: Write, edits: Sequence[Edit]) -> None:
        store = self.core.store
        for old, new in _updates(edits):
            if _switch_grows(write, old.get("qos_policy_id"), new.get("qos_policy_id")):
                found = store.find("port", store.columns("port")["network_id"] == new["id"])
                _refuse_if_allocated(port for port in found if not port.get("qos_policy_id"))


class GrowingPolicies(ResourceExtension):
    name = Policies.name

    def prepare(self, write: Write, edits: Sequence[Edit]) -> None:
        store = self.core.store
        for new in (new for old, new in _updates(edits) if _grows(old, new)):
            # Joined by OR, the two would make MariaDB and PostgreSQL scan the ports.
            for kind, key in (("port", "id"), ("network", "network_id")):
                users = tables.users[kind].c
                owners = sa.select(users.owner_id).where(users.policy_id == new["id"])
                found = store.find("port", store.columns("port")[key].in_(owners))
                _refuse_if_allocated(port for port in found if _policy_id(port) == new["id"])


def _updates(edits: Sequence[Edit]) -> list[tuple[Document, Document]]:
    return [(edit.original, edit.document) for edit in edits if edit.original and edit.document]
