"""The verdict on a packet, and the commands that would change it."""

import shlex
from dataclasses import dataclass, replace
from typing import Any

from ml2core.api import BadRequest
from ml2core.api.datapath import Address
from ml2core.inventory import Inventory

from . import ends, layout
from .joining import Supposing
from .packet import EPHEMERAL, End, Packet, port_range
from .trail import Cure, Hop, label
from .walk import Walk

_MOST_STEPS = 12
_MARKS = {True: "ok", False: "STOP", None: "?"}


@dataclass(frozen=True)
class Question:
    #: Each is a port's id or name, a floating IP's id, or an address.
    source: str
    target: str
    protocol: str = "icmp"
    port: int | None = None
    source_port: int | None = None
    #: What the source port sends from, if not its fixed address.
    source_address: Address | None = None
    ip_version: int | None = None
    #: Whether the routers outside the cloud lead to its own subnets.
    outside_routes: bool | None = None


@dataclass(frozen=True)
class Answer:
    """As `--json` shows it."""

    #: Whether the packet and its reply both arrive. None if that cannot be known.
    arrives: bool | None
    reason: str
    packet: dict[str, Any]
    hops: list[dict[str, Any]]
    #: The first hop that surely stops it.
    stopped_by: dict[str, Any] | None
    commands: list[str]
    #: Whether nothing else stops the packet once the commands have been run.
    commands_suffice: bool
    advice: list[str]
    notes: list[str]
    #: The same in an operator's words.
    lines: list[str]


def answer(cloud: Inventory, question: Question) -> Answer:
    walk = _choose(cloud, question)
    hops, notes = walk.trail.hops, walk.trail.notes
    stop = next((each for each in hops if each.passes is False), None)
    unsure = min((each for each in hops if each.doubt), key=lambda h: not h.stops, default=None)
    if stop:
        arrives, reason = False, f"The {stop.leg} is stopped: {stop.text}."
    elif unsure and unsure.stops:
        arrives = None
        reason = f"It cannot be known: {unsure.doubt}. As configured, it is stopped: {unsure.text}."
    elif unsure:
        arrives, reason = None, f"It cannot be known: {unsure.doubt}."
    else:
        arrives, reason = True, "The packet and its reply arrive."
    commands, advice, suffice = _plan(cloud, walk, question)
    lines = [_heading(walk), *_hop_lines(hops), "", reason]
    if commands:
        lines += ["To open the path:", *(f"  {each}" for each in commands)]
        lines += [] if suffice else ["More may be needed, so ask again afterwards."]
    return Answer(
        arrives=arrives,
        reason=reason,
        packet=_packet_json(walk, question),
        hops=list(map(_hop_json, hops)),
        stopped_by=_hop_json(stop) if stop else None,
        commands=commands,
        commands_suffice=suffice,
        advice=advice,
        notes=notes,
        lines=[*lines, *advice, *notes],
    )


def _choose(cloud: Inventory, question: Question) -> Walk:
    """Of the addresses that the ends have, the first pair between which there is a way."""
    pairs = _pairs(cloud, question)
    walks = []
    for source, target in pairs:
        walks.append(_walk(cloud, source, target, question))
        if walks[-1].finds_way:
            break
    walk = walks[-1] if walks[-1].finds_way else walks[0]
    users = list({each.port["id"]: each.port for _, each in pairs if each.port}.values())
    if len(users) > 1:
        address, listed = walk.target.address, ends.candidates(cloud, users)
        if walk.source.port is None and not walk.finds_way:
            raise BadRequest(f"Several ports have {address}; give one's id: {listed}")
        walk.trail.note(f"Several ports have {address}: {listed}.")
    return walk


def _pairs(cloud: Inventory, question: Question) -> list[tuple[End, End]]:
    sources = ends.sources(cloud, question.source)
    targets = ends.targets(cloud, question.target, question.protocol, question.port)
    sender = sources[0].port
    if question.source_address:
        if sender is None:
            raise BadRequest("--source-address needs a port to send from.")
        sources = [End(question.source_address, sender)]
    if sender is None and targets[0].port is None:
        raise BadRequest(f"No port has {question.source} or {question.target}.")
    if sender is None and targets[0].port:
        network = layout.network_of(cloud, targets[0].port)
        is_inside = layout.subnet_with(cloud, network["id"], sources[0].address)
        if is_inside and not layout.reaches_outside(network):
            raise BadRequest(f"No port has {question.source}, on {label('network', network)}.")
    pairs = [(s, t) for t in targets for s in sources if s.address.version == t.address.version]
    version = question.ip_version or min((s.address.version for s, _ in pairs), default=None)
    pairs = [each for each in pairs if each[0].address.version == version]
    if not pairs:
        wanted = f"IPv{version} addresses" if version else "addresses of the same IP version"
        raise BadRequest(f"{question.source} and {question.target} do not both have {wanted}.")

    def unlikeliness(pair: tuple[End, End]) -> bool:
        """A port means one in its own project, and the outside means a floating IP."""
        target = pair[1]
        if target.port is None:
            return False
        if sender is None:
            return target.address in layout.addresses_of(target.port)
        return bool(target.port["project_id"] != sender["project_id"])

    return sorted(pairs, key=unlikeliness)


def _walk(cloud: Inventory, source: End, target: End, question: Question) -> Walk:
    packet = Packet(question.protocol, source.address, target.address)
    if question.protocol != "icmp":
        chosen = port_range(question.source_port) if question.source_port else EPHEMERAL
        packet = replace(packet, source_ports=chosen, destination_ports=port_range(question.port))
    return Walk(cloud, source, target, packet, question.outside_routes)


def _plan(cloud: Inventory, walk: Walk, question: Question) -> tuple[list[str], list[str], bool]:
    """Simulate fixing the path one step at a time, and then the filters along the new path."""
    future = Supposing(cloud.plugin)
    source, target, steps = walk.source, walk.target, list[Cure]()
    while (step := walk.trail.hops[-1].cure).supposed and len(steps) < _MOST_STEPS:
        steps.append(step)
        for kind, resource in step.supposed:
            future.suppose(kind, resource)
        target = step.target or target
        seen = [
            End(e.address, e.port and future.get("port", e.port["id"])) for e in (source, target)
        ]
        walk = _walk(future, seen[0], seen[1], question)
    rest = [each.cure for each in walk.trail.hops if each.stops]
    # A command cannot name an address that the server has yet to choose.
    guessed = {str(each) for each in future.guessed}
    usable = [
        cure
        for cure in rest
        if not any(str(word).split("/")[0] in guessed for each in cure.commands for word in each)
    ]
    cures = [*steps, *usable]
    commands = [shlex.join(["openstack", *map(str, c)]) for cure in cures for c in cure.commands]
    suffice = len(usable) == len(rest) and all(c.commands and not c.supposed for c in rest)
    suffice &= not any(each.doubt for each in walk.trail.hops)
    advice = [each.advice for each in cures if each.advice]
    return list(dict.fromkeys(commands)), list(dict.fromkeys(advice)), bool(commands) and suffice


def _heading(walk: Walk) -> str:
    source, target = walk.source.port, walk.target.port
    start = label("port", source) if source else "outside the cloud"
    finish = f" to {label('port', target)}" if target else ""
    return f"{walk.packet} (from {start}{finish})"


def _hop_lines(hops: list[Hop]) -> list[str]:
    lines = []
    for before, hop in zip([None, *hops], hops, strict=False):
        if before is None or before.leg != hop.leg:
            lines.append(f"{hop.leg.title()}:")
        lines.append(f"  {_MARKS[hop.passes]:<4}  {hop.kind:<14}  {hop.text}")
        if hop.doubt:
            lines.append(f"{'':<24}but {hop.doubt}")
    return lines


def _hop_json(hop: Hop) -> dict[str, Any]:
    keys = ("leg", "kind", "resource_id", "passes", "text", "doubt")
    return {key: getattr(hop, key) for key in keys}


def _packet_json(walk: Walk, question: Question) -> dict[str, Any]:
    described: dict[str, Any] = {"protocol": question.protocol}
    for key, end, number in (
        ("source", walk.source, question.source_port),
        ("destination", walk.target, question.port),
    ):
        port_id = end.port["id"] if end.port else None
        described[key] = {"address": str(end.address), "port": number, "port_id": port_id}
    return described
