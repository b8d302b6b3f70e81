"""The host's network devices, as `ip` reports them."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from ml2core.api.commands import Commands

#: The alias by which a device is known to be this datapath's to delete.
OWNER = "ml2core"

Line: TypeAlias = Sequence[object]
#: A line of a batch, and the ids of the ports that fail with it.
Step: TypeAlias = tuple[Line, Sequence[str]]


@dataclass(frozen=True)
class Link:
    name: str
    index: int
    kind: str | None
    mtu: int
    up: bool
    master: str | None
    #: The device that a VLAN device is on.
    parent: str | None
    owned: bool
    #: The host itself has an address here, other than a link-local one.
    addressed: bool
    settings: Mapping[str, Any]
    port_settings: Mapping[str, Any]


def read_links(commands: Commands) -> dict[str, Link]:
    links = {}
    for link in commands.json("ip", "-json", "-details", "address", "show"):
        info = link.get("linkinfo", {})
        links[link["ifname"]] = Link(
            name=link["ifname"],
            index=link["ifindex"],
            kind=info.get("info_kind"),
            mtu=link["mtu"],
            up="UP" in link["flags"],
            master=link.get("master"),
            parent=link.get("link"),
            owned=link.get("ifalias") == OWNER,
            addressed=any(address["scope"] == "global" for address in link["addr_info"]),
            settings=info.get("info_data", {}),
            port_settings=info.get("info_slave_data", {}),
        )
    return links


def run_steps(commands: Commands, tool: str, steps: Sequence[Step]) -> dict[str, str]:
    """Run one batch, and return the first error of each port that it failed."""
    errors = commands.batch(tool, [line for line, _ in steps])
    return {
        port_id: errors[index]
        for index in sorted(errors, reverse=True)
        for port_id in steps[index][1]
    }


def bridge_name(network_id: str) -> str:
    """The name that Nova expects, too."""
    return f"brq{network_id[:11]}"


def is_bridge_name(name: str | None) -> bool:
    return re.fullmatch(r"brq[0-9a-f]{8}-[0-9a-f]{2}", name or "") is not None
