"""Keep a port's minimums equal to what Placement has allocated to it."""

from collections.abc import Sequence

import sqlalchemy as sa

from ml2core.api import Conflict, Document, Edit, ResourceExtension, Write, parsers, stored

from . import tables
from .claims import Claims
from .ledger import Shift
from .minimums import BANDWIDTH, MINIMUMS, PACKET_RATE, policy_id_of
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
            # Code that writes another allocation has already updated Placement.
            is_kept = allocation_of(port) and allocation_of(port) == allocation_of(old)
            if not is_kept or policy_id_of(port) == policy_id_of(old):
                continue
            policies = write.get(Policies.name, {policy_id_of(old), policy_id_of(port)} - {""})
            before, after = policies.get(policy_id_of(old)), policies.get(policy_id_of(port))
            _keep_packet_rate(port, before, after)
            if not (difference := BANDWIDTH.difference(before, after)):
                continue
            provider = _rename_group(port, before, after)
            if stored.is_vm_port(old):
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
            steps = [step for each in MINIMUMS for step in each.difference(before, after).values()]
            # Even a rule of 0 changes the group's id, by which Nova finds the provider.
            if any(steps) or any(m.rule_ids(before) != m.rule_ids(after) for m in MINIMUMS):
                grows = any(step > 0 for step in steps)
                for port in self._allocated_ports(after["id"]):
                    if grows or stored.is_vm_port(port):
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


def _keep_packet_rate(port: Document, before: Document | None, after: Document | None) -> None:
    """The new policy must ask for the same rate. Its group takes the old one's provider."""
    if any(PACKET_RATE.difference(before, after).values()):
        raise _conflict(port, "Choose a policy with the same packet rate, or detach the port.")
    if isinstance(groups := allocation_of(port), dict):
        old, new = PACKET_RATE.group_id(port, before), PACKET_RATE.group_id(port, after)
        renamed = {new if key == old else key: provider for key, provider in groups.items()}
        port[_PROFILE] = port[_PROFILE] | {"allocation": renamed}


def _rename_group(port: Document, before: Document | None, after: Document | None) -> str:
    """Put the new policy's group in the old one's place in the profile. Returns the provider."""
    allocation = allocation_of(port)
    # Before there were request groups, an allocation was the provider alone.
    groups = dict(allocation) if isinstance(allocation, dict) else {"": allocation}
    # A policy's rules may have changed since its group was given a provider.
    keys = groups.keys() - {PACKET_RATE.group_id(port, after)}
    key = keys.pop() if len(keys) == 1 else BANDWIDTH.group_id(port, before)
    try:
        provider = parsers.identifier(groups.pop(key, None))
    except ValueError:
        raise _conflict(port, "The allocation names no provider for it; detach the port.") from None
    if BANDWIDTH.amounts(after):
        groups[BANDWIDTH.group_id(port, after)] = provider
    port[_PROFILE] = port[_PROFILE] | {"allocation": groups}
    return provider


def _conflict(port: Document, cure: str) -> Conflict:
    return Conflict(
        f"The minimums of port {port['id']} would differ from its allocation in Placement. {cure}",
        error_type="QosPlacementAllocationConflict",
    )
