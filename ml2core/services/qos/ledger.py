"""Read and change the bandwidth that Placement has allocated to servers."""

import logging
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from ml2core.api import Conflict, Document

from ..placement_client import Client

LOG = logging.getLogger(__name__)

#: By server: its allocations and their generation, as Placement gives and takes them.
Consumers = dict[str, dict[str, Any]]


@dataclass(frozen=True)
class Shift:
    """What one port needs of its provider, beyond what it has."""

    #: As it was before the change.
    port: Document
    provider: str
    #: In kbit/s, by resource class.
    difference: dict[str, int]

    @property
    def server(self) -> str:
        return str(self.port["device_id"])

    @property
    def terms(self) -> list[object]:
        return [self.server, self.provider, self.difference]

    def fits(self, port: Document | None) -> bool:
        """Whether the port still has all that this was worked out from."""
        keys = ("device_id", "binding:profile", "qos_policy_id", "qos_network_policy_id")
        return port is not None and all(port.get(key) == self.port.get(key) for key in keys)


class Move(NamedTuple):
    """A change of one amount that a server has of one provider."""

    server: str
    provider: str
    resource_class: str
    before: int
    after: int


def read(placement: Client, servers: Iterable[str]) -> Consumers:
    return {server: placement.get(f"/allocations/{server}") for server in set(servers)}


def resources(consumers: Consumers, server: str, provider: str) -> dict[str, int]:
    return dict(consumers[server]["allocations"].get(provider, {}).get("resources", {}))


def moves_for(shifts: Sequence[Shift], consumers: Consumers) -> list[Move]:
    totals: Counter[tuple[str, str, str]] = Counter()
    for shift in shifts:
        if not resources(consumers, shift.server, shift.provider):
            raise Conflict(
                f"Server {shift.server} has no bandwidth in Placement where port "
                f"{shift.port['id']} is bound. If the server is moving, try again afterwards.",
                error_type="QosPlacementAllocationUpdateConflict",
            )
        for name, kbps in shift.difference.items():
            totals[shift.server, shift.provider, name] += kbps
    moves = []
    for (server, provider, name), kbps in totals.items():
        held = resources(consumers, server, provider).get(name, 0)
        moves.append(Move(server, provider, name, before=held, after=max(held + kbps, 0)))
    return moves


def reverse(moves: Sequence[Move], consumers: Consumers) -> Iterator[Move]:
    """What takes back these moves, whether or not they were made. A deleted server needs none."""
    for move in moves:
        held = resources(consumers, move.server, move.provider).get(move.resource_class, 0)
        if not consumers[move.server]["allocations"]:
            continue
        # What was never changed is written too. That raises the server's generation, so Placement
        # refuses the moves' own request if it is still on its way.
        if held in (move.before, move.after):
            yield move._replace(before=held, after=move.before)
        else:
            LOG.warning("%s cannot be undone, since the server has %d by now", move, held)


def apply(placement: Client, consumers: Consumers, moves: Iterable[Move]) -> None:
    """All or none. Placement refuses if a server's allocations have changed since `read`."""
    body: Consumers = {}
    for move in moves:
        server, provider = move.server, move.provider
        consumer = body.setdefault(server, dict(consumers[server]))
        wanted = resources(body, server, provider) | {move.resource_class: move.after}
        kept = {name: amount for name, amount in wanted.items() if amount}
        allocations = consumer["allocations"] | {provider: {"resources": kept}}
        consumer["allocations"] = {key: a for key, a in allocations.items() if a["resources"]}
    if body:
        placement.send("POST", "/allocations", body)
