"""Read and change Open vSwitch, through ovs-vsctl and ovs-ofctl."""

import functools
import json
import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from ml2core.api import Worker
from ml2core.api.commands import Commands

from .tables import Table

_OWNED = {"owner": "ml2core"}
_OPENFLOW = "OpenFlow14"
# A flow is an extension's if the top 16 bits of its cookie are 0x6d6c.
_EXTENSION_COOKIE = re.compile(r" cookie=0x6d6c[0-9a-f]{12} ")
# A port has two meters, and a number of 16 bits.
_FIRST_EXTENSION_METER = 2 * 2**16
_AFTER_MATCH = re.compile(r" (?:cookie|idle_timeout|hard_timeout|importance|actions)=")
_COLUMNS = {
    "Bridge": "name,ports,datapath_type,fail_mode,protocols",
    "Port": "_uuid,name,interfaces",
    "Interface": "_uuid,name,type,options,external_ids,ofport,error",
}


@dataclass(frozen=True)
class Bridge:
    datapath_type: str
    secure: bool
    speaks_our_openflow: bool


@dataclass(frozen=True)
class Attachment:
    """A port that a bridge should have."""

    bridge: str
    type: str = ""
    options: Mapping[str, str] = field(default_factory=dict)
    external_ids: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Interface:
    """A port that a bridge has."""

    attachment: Attachment
    #: Its OpenFlow port number, or None with an `error`.
    number: int | None
    error: str

    @property
    def ours(self) -> bool:
        return _OWNED.items() <= self.attachment.external_ids.items()

    def serves_as(self, wanted: Attachment) -> bool:
        """A port that someone else has added, as Nova does, needs none of our labels."""
        have = self.attachment
        return (
            (have.bridge, have.type or "system") == (wanted.bridge, wanted.type or "system")
            and have.options == wanted.options
            and (not self.ours or wanted.external_ids.items() <= have.external_ids.items())
        )


@dataclass(frozen=True)
class Database:
    bridges: Mapping[str, Bridge]
    interfaces: Mapping[str, Interface]


@dataclass(frozen=True)
class Meter:
    kbps: int
    burst_kbits: int


class Switch:
    def __init__(self, commands: Commands, bridge: str, connection: str | None) -> None:
        #: The integration bridge.
        self.bridge = bridge
        #: They find the switch's sockets.
        self.commands = commands
        self._parse = functools.lru_cache(maxsize=1)(_database)
        self._database: list[str] = []
        if connection and connection.startswith("unix:/"):
            folder = {"OVS_RUNDIR": os.path.dirname(connection.removeprefix("unix:"))}
            self.commands = replace(commands, environment={**commands.environment, **folder})
            self._database = [f"--db={connection}"]

    def read(self) -> Database:
        lists = [(f"--columns={columns}", "list", table) for table, columns in _COLUMNS.items()]
        return self._parse(self._vsctl(lists))

    def make_bridge(self, datapath_type: str) -> None:
        """In secure mode a bridge passes nothing until it has flows, even after a restart."""
        settings = f"datapath_type={datapath_type}", "fail_mode=secure", "protocols=[]"
        self._vsctl(
            [("--may-exist", "add-br", self.bridge), ("set", "Bridge", self.bridge, *settings)]
        )

    def detach(self, names: Iterable[str]) -> None:
        self._vsctl([("--if-exists", "--with-iface", "del-port", name) for name in names])

    def attach(self, attachments: Mapping[str, Attachment]) -> None:
        steps: list[Sequence[str]] = []
        for name, wanted in attachments.items():
            maps = {"options": wanted.options, "external_ids": {**wanted.external_ids, **_OWNED}}
            settings = [
                f"{column}:{key}={json.dumps(value)}"
                for column, values in maps.items()
                for key, value in values.items()
            ]
            steps.append(("--may-exist", "add-port", wanted.bridge, name))
            steps.append(("set", "Interface", name, f'type="{wanted.type}"', *settings))
        self._vsctl(steps)

    def set_flows(self, flows: str) -> None:
        """Change the flows that differ, all at one instant.

        What the switch has learned stays, and so do extensions' flows. `replace-flows` would have
        to be given those, and would lose any that came meanwhile.
        """
        # The status is 2 if there is a difference.
        said = self._ofctl("diff-flows", self.bridge, "/dev/stdin", stdin=flows, ok=(0, 2))
        if changes := _flow_changes(said.splitlines()):
            # Otherwise a first fragment would hide its ports from the anti-spoofing flows.
            self._ofctl("set-frags", self.bridge, "nx-match")
            self._ofctl("--bundle", "add-flows", self.bridge, "-", stdin="\n".join(changes))

    def inject(self, frames: Iterable[tuple[int, bytes]]) -> None:
        """Have each frame handled as if it had come from the OpenFlow port that goes with it."""
        lines = [
            f"packet-out in_port={n} packet={frame.hex()} actions=table" for n, frame in frames
        ]
        if lines:
            self._ofctl("bundle", self.bridge, "-", stdin="\n".join(lines))

    def watch_starts(self, started: Callable[[], None]) -> Worker:
        """A worker that calls `started` whenever it has got a new connection to the bridge."""
        # The monitor of an empty table prints once. It speaks OpenFlow 1.0.
        words = [
            "ovs-ofctl",
            "--unixctl=none",
            "monitor",
            self.bridge,
            f"watch:table={Table.EMPTY}",
        ]
        return self.commands.stay_connected(words, started)

    def switch_normally(self, bridge: str) -> None:
        """Neutron leaves physical bridges in secure mode, in which they start with no flow."""
        if "flow_count=0" in self.commands.run("ovs-ofctl", "dump-aggregate", bridge):
            self.commands.run("ovs-ofctl", "add-flow", bridge, "priority=0,actions=NORMAL")

    def meters(self) -> dict[int, Meter]:
        """Without those of extensions."""
        found = re.findall(
            r"meter=(\d+) [^=]*=\s*type=\w+ rate=(\d+)(?: burst_size=(\d+))?",
            self._ofctl("dump-meters", self.bridge),
        )
        return {
            int(meter): Meter(int(rate), int(burst or 0))
            for meter, rate, burst in found
            if int(meter) < _FIRST_EXTENSION_METER
        }

    def set_meter(self, meter_id: int, meter: Meter, *, exists: bool) -> None:
        band = f"type=drop,rate={meter.kbps},burst_size={meter.burst_kbits}"
        verb = "mod-meter" if exists else "add-meter"
        self._ofctl(verb, self.bridge, f"meter={meter_id},kbps,burst,band={band}")

    def delete_meter(self, meter_id: int) -> None:
        self._ofctl("del-meter", self.bridge, f"meter={meter_id}")

    def _vsctl(self, steps: Sequence[Sequence[str]]) -> str:
        """Run the steps as one transaction, and wait until the switch has followed."""
        if not steps:
            return ""
        words = [word for step in steps for word in ("--", *step)]
        return self.commands.run(
            "ovs-vsctl", "--format=json", "-vsyslog:off", *self._database, *words
        )

    def _ofctl(self, *words: str, stdin: str = "", ok: Sequence[int] = (0,)) -> str:
        return self.commands.run(
            "ovs-ofctl", "-O", _OPENFLOW, "--no-names", *words, stdin=stdin, ok=ok
        )


def _flow_changes(difference: Iterable[str]) -> list[str]:
    """Turn the lines of `diff-flows` into those of a bundle. An addition replaces a flow with the
    same match.
    """
    changes: dict[str, str] = {}
    for line in difference:
        sign, flow = line[0], line[1:]
        # Table 0 goes unnamed, and a deletion that names no table applies to all.
        flow = flow if flow.startswith("table=") else f"table=0 {flow}"
        match = _AFTER_MATCH.split(flow, maxsplit=1)[0]
        if sign == "+":
            changes[match] = f"add {flow}"
        elif not (flow.startswith(f"table={Table.LEARNED} ") or _EXTENSION_COOKIE.search(flow)):
            changes.setdefault(match, f"delete_strict {match}")
    return list(changes.values())


def _database(listing: str) -> Database:
    bridges, ports, interfaces = map(_rows, listing.splitlines())
    bridge_of_port = {port: row["name"] for row in bridges for port in _set(row["ports"])}
    bridge_of = {
        interface: bridge_of_port[row["_uuid"]]
        for row in ports
        for interface in _set(row["interfaces"])
    }
    return Database(
        {row["name"]: _bridge(row) for row in bridges},
        {row["name"]: _interface(row, bridge_of[row["_uuid"]]) for row in interfaces},
    )


def _rows(line: str) -> list[dict[str, Any]]:
    table = json.loads(line)
    return [dict(zip(table["headings"], map(_value, row), strict=True)) for row in table["data"]]


def _value(cell: Any) -> Any:
    """OVSDB writes what is not a plain value as [kind, content]."""
    match cell:
        case ["map", pairs]:
            return dict(pairs)
        case ["set", items]:
            return [_value(item) for item in items]
        case ["uuid", uuid]:
            return uuid
    return cell


def _set(value: Any) -> list[Any]:
    """A set of one is written as its member."""
    return value if isinstance(value, list) else [value]


def _bridge(row: Mapping[str, Any]) -> Bridge:
    protocols = set(_set(row["protocols"]))
    return Bridge(
        row["datapath_type"] or "system",
        secure=row["fail_mode"] == "secure",
        speaks_our_openflow=not protocols or {"OpenFlow10", _OPENFLOW} <= protocols,
    )


def _interface(row: Mapping[str, Any], bridge: str) -> Interface:
    return Interface(
        Attachment(bridge, row["type"], row["options"], row["external_ids"]),
        number=None if row["ofport"] in ([], -1) else row["ofport"],
        error=row["error"] or "ovs-vswitchd has not opened it",
    )
