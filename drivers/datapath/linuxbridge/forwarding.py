"""The forwarding and neighbour entries of VXLAN networks."""

import logging
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import NamedTuple

from ml2core.api.commands import CommandFailed, Commands
from ml2core.api.datapath import Forwarding

from .links import Line
from .wiring import Bridge

LOG = logging.getLogger(__name__)

_FLOOD = "00:00:00:00:00:00"


class _Entry(NamedTuple):
    """With an endpoint it is in a VXLAN device's own table; without, in its bridge's."""

    mac: str
    device: str
    endpoint: str | None = None

    def line(self, verb: str) -> Line:
        table = ["self", "dst", self.endpoint] if self.endpoint else ["master", "static"]
        return ["fdb", verb, self.mac, "dev", self.device, *table]


class Tables(NamedTuple):
    """What the host has, on any device, and has not learned by itself."""

    entries: Collection[_Entry]
    #: MAC addresses, by device and IP address.
    neighbours: Mapping[tuple[str, str], str | None]


def read_tables(commands: Commands) -> Tables:
    entries = {
        _Entry(entry["mac"], entry["ifname"], entry.get("dst"))
        for entry in commands.json("bridge", "-json", "fdb", "show")
        if "dst" in entry or entry.get("state") == "static"
    }
    neighbours = commands.json("ip", "-json", "neighbour", "show", "nud", "permanent")
    return Tables(entries, {(each["dev"], each["dst"]): each.get("lladdr") for each in neighbours})


def apply_forwarding(
    commands: Commands,
    tables: Callable[[], Tables],
    bridges: Sequence[Bridge],
    forwarding: Mapping[str, Forwarding],
    answering: Collection[str],
) -> None:
    """`answering` names the bridges that answer ARP, from their neighbour tables."""
    if not bridges:
        return
    entries: set[_Entry] = set()
    neighbours: dict[tuple[str, str], str] = {}
    for bridge in bridges:
        uplink, table = str(bridge.uplink), forwarding.get(bridge.segment.network_id, Forwarding())
        entries.update(_Entry(_FLOOD, uplink, str(endpoint)) for endpoint in table.flood)
        known = {}
        # The bridge learns by itself on which side a VM is that moves here.
        incoming = {port.mac for port in bridge.ports if port.incoming}
        for remote in table.remotes:
            entries.add(_Entry(remote.mac, uplink, str(remote.endpoint)))
            if remote.mac not in incoming:
                entries.add(_Entry(remote.mac, uplink))
                known[remote.address] = remote.mac
        # Local ports answer for themselves, but being known keeps the question out of the tunnel.
        for port in bridge.ports:
            if port.admin_state_up and not port.incoming:
                entries.add(_Entry(port.mac, port.device))
                known.update(dict.fromkeys(port.addresses, port.mac))
        if bridge.name in answering:
            neighbours.update({(bridge.name, str(ip)): mac for ip, mac in known.items()})
    have = tables()
    errors = [*commands.batch("bridge", _entry_changes(have, bridges, entries)).values()]
    # `ip` gives up at the first neighbour that is refused, as IPv6 ones are on a host without IPv6.
    # That only lets their questions cross the tunnel, so they go last and fail no port.
    changes = _neighbour_changes(have, bridges, neighbours)
    changes.sort(key=lambda line: (line[1] != "del", ":" in str(line[2])))
    try:
        errors += commands.batch("ip", changes).values()
    except CommandFailed as error:
        if "IPv6 is disabled" not in str(error):
            errors.append(str(error))
    if errors:
        LOG.warning("%d forwarding entries wait for the next repair: %s", len(errors), errors[0])


def _entry_changes(have: Tables, bridges: Sequence[Bridge], wanted: set[_Entry]) -> list[Line]:
    devices = {bridge.uplink for bridge in bridges}
    devices.update(port.device for bridge in bridges for port in bridge.ports)
    actual = {entry for entry in have.entries if entry.device in devices}
    # An address that has moved is replaced in one step, so that its traffic is never flooded.
    moved = {(e.mac, e.device) for e in wanted if e.endpoint and e.mac != _FLOOD}
    stale = [e for e in actual - wanted if not (e.endpoint and (e.mac, e.device) in moved)]
    return [
        *(entry.line("del") for entry in stale),
        *(entry.line("append" if entry.mac == _FLOOD else "replace") for entry in wanted - actual),
    ]


def _neighbour_changes(
    have: Tables, bridges: Sequence[Bridge], wanted: Mapping[tuple[str, str], str]
) -> list[Line]:
    names = {bridge.name for bridge in bridges}
    actual = {(name, ip): mac for (name, ip), mac in have.neighbours.items() if name in names}
    return [
        *(["neighbour", "del", ip, "dev", name] for name, ip in actual.keys() - wanted.keys()),
        *(
            ["neighbour", "replace", ip, "dev", name, "lladdr", mac, "nud", "permanent"]
            for (name, ip), mac in wanted.items()
            if actual.get((name, ip)) != mac
        ),
    ]
