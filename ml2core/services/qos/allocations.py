"""Keep a port's minimum bandwidth equal to what Placement has allocated to it."""

from collections.abc import Sequence

import sqlalchemy as sa
from oslo_utils import uuidutils

from ml2core.api import Conflict, Document, Edit, ResourceExtension, Write, parsers

from . import tables
from .claims import Claims
from .ledger import Shift
from .minimums import amounts, group_id, policy_id_of, rule_ids
from .policies import Policies

_PROFILE = "binding:profile"


def allocation_of(port: Document) -> object:
    return port[_PROFILE].get("allocation")


class Ports(ResourceExtension):
    """A port gets another policy: its own, or its network's."""

    name = "port"

    def __init__(self, claims: Claims) -> None:
        self._claims = claims

    def prepare(self, write: Write, edits: Sequence[Edit]) -> None:
        shifts = []
        for old, port in _updates(edits):
            # Whoever writes another allocation has also seen to Placement.
            is_kept = allocation_of(port) and allocation_of(port) == allocation_of(old)
            if not is_kept or policy_id_of(port) == policy_id_of(old):
                continue
            policies = write.get(Policies.name, {policy_id_of(old), policy_id_of(port)} - {""})
            before, after = policies.get(policy_id_of(old)), policies.get(policy_id_of(port))
            if not (difference := _difference(before, after)):
                continue
            provider = _rename_group(port, before, after)
            if _is_a_servers(old):
                shifts.append(Shift(old, provider, difference))
            elif max(difference.values()) > 0:
                raise _conflict(port, "No server has the port, so clear the allocation first.")
        if shifts:
            self._claims.use(write, shifts, [port for _, port in _updates(edits)])


class PoliciesInUse(ResourceExtension):
    """A policy's own rules change."""

    name = Policies.name

    def prepare(self, write: Write, edits: Sequence[Edit]) -> None:
        for before, after in _updates(edits):
            # Even a rule of 0 kbit/s changes the group's id, by which Nova finds the provider.
            if amounts(before) != amounts(after) or rule_ids(before) != rule_ids(after):
                grows = any(kbps > 0 for kbps in _difference(before, after).values())
                for port in self._allocated_ports(after["id"]):
                    if grows or _is_a_servers(port):
                        raise _conflict(port, "Give the port another policy, or detach it first.")

    def _allocated_ports(self, policy_id: str) -> list[Document]:
        store, found = self.core.store, []
        # Joined by OR, the two would make MariaDB and PostgreSQL scan the ports.
        for kind, key in (("port", "id"), ("network", "network_id")):
            users = tables.users[kind].c
            owners = sa.select(users.owner_id).where(users.policy_id == policy_id)
            found += store.find("port", store.columns("port")[key].in_(owners))
        return [port for port in found if allocation_of(port) and policy_id_of(port) == policy_id]


def _updates(edits: Sequence[Edit]) -> list[tuple[Document, Document]]:
    return [(edit.original, edit.document) for edit in edits if edit.original and edit.document]


def _is_a_servers(port: Document) -> bool:
    return port["device_owner"].startswith("compute:") and uuidutils.is_uuid_like(port["device_id"])


def _difference(before: Document | None, after: Document | None) -> dict[str, int]:
    """It has each resource class that either policy asks for."""
    old, new = amounts(before), amounts(after)
    return {name: new.get(name, 0) - old.get(name, 0) for name in old | new}


def _rename_group(port: Document, before: Document | None, after: Document | None) -> str:
    """Put the new policy's group in the old one's place in the profile. Returns the provider."""
    allocation = allocation_of(port)
    # Before there were request groups, an allocation was the provider alone.
    groups = dict(allocation) if isinstance(allocation, dict) else {"": allocation}
    # A policy's rules may have changed since its group was given a provider.
    key = next(iter(groups)) if len(groups) == 1 else group_id(port, before)
    try:
        provider = parsers.identifier(groups.pop(key, None))
    except ValueError:
        raise _conflict(port, "The allocation names no provider for it; detach the port.") from None
    if amounts(after):
        groups[group_id(port, after)] = provider
    port[_PROFILE] = port[_PROFILE] | {"allocation": groups}
    return provider


def _conflict(port: Document, cure: str) -> Conflict:
    return Conflict(
        f"The minimum bandwidth of port {port['id']} would differ from its allocation in "
        f"Placement. {cure}",
        error_type="QosPlacementAllocationConflict",
    )
