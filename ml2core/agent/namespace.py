"""A namespace that an agent owns, and the veths by which it joins the host's switch."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from ipaddress import IPv4Interface, IPv6Interface, ip_interface
from typing import Any

from ml2core.api.commands import CommandFailed, Commands
from ml2core.api.datapath import tap_name

#: As `ip -json address` describes it.
Device = dict[str, Any]
Address = IPv4Interface | IPv6Interface


def is_up(device: Device) -> bool:
    return "UP" in device["flags"]


class Namespace:
    def __init__(self, host: Commands, name: str, prefixes: tuple[str, ...]) -> None:
        """The names of the agent's own devices in it begin with one of the `prefixes`."""
        self.name = name
        #: Runs a program inside.
        self.commands = replace(host, namespace=name)
        self._host, self._prefixes = host, prefixes
        # A namespace that is added from within another has no name outside that.
        self._outside = replace(host, namespace=None)

    def devices(self) -> dict[str, Device] | None:
        """The agent's own, by name. None if the namespace is missing."""
        try:
            found = self._outside.json("ip", "-n", self.name, "-json", "address")
        except CommandFailed as error:
            if "network namespace" not in str(error):
                raise
            return None
        return {each["ifname"]: each for each in found if each["ifname"].startswith(self._prefixes)}

    def create(self) -> None:
        # An agent that was killed while it added the namespace has left an empty file.
        self._outside.run("ip", "netns", "delete", self.name, ok=(0, 1))
        self._outside.run("ip", "netns", "add", self.name)

    def tune(self, settings: Mapping[int, Collection[str]]) -> None:
        """Give each value to its files below /proc/sys/net. A kernel without IPv6 lacks some."""
        for value, names in settings.items():
            paths = (f"/proc/sys/net/{name}" for name in names)
            self.commands.run("tee", *paths, stdin=str(value), ok=(0, 1))

    def plug(self, port_id: str, name: str, mac: str) -> Device:
        """The inner end starts down. The L2 agent notices the outer end, and wires it."""
        outer, peer = tap_name(port_id), ("name", name, "address", mac, "netns", self.name)
        self._host.run("ip", "link", "delete", "dev", outer, ok=(0, 1))
        self._host.run("ip", "link", "add", "name", outer, "type", "veth", "peer", *peer)
        return (self.devices() or {})[name]

    def configure(self, device: Device, mac: str, mtu: int, addresses: Collection[Address]) -> None:
        """Bring the device up, with just these addresses."""
        name = device["ifname"]
        if not is_up(device):
            # A veth leaves checksums unfinished, and a switch in user space does not finish them.
            self.commands.run("ethtool", "-K", name, "tx", "off")
            self.ip("link", "set", "dev", "lo", "up")
        if (device["address"], device["mtu"], is_up(device)) != (mac, mtu, True):
            self.ip("link", "set", "dev", name, "address", mac, "mtu", mtu, "up")
        present = {ip_interface(f"{a['local']}/{a['prefixlen']}") for a in device["addr_info"]}
        stale = (
            a for a in present if a not in addresses and (a.version == 4 or not a.is_link_local)
        )
        self.batch(
            [["address", "delete", each, "dev", name] for each in stale]
            + [["address", "replace", a, "dev", name] for a in addresses if a not in present]
        )

    def remove(self) -> None:
        # The kernel frees a namespace later, and until then its veths would keep their names.
        for name in self.devices() or ():
            self.ip("link", "delete", "dev", name)
        self._outside.run("ip", "netns", "delete", self.name, ok=(0, 1))

    def ip(self, *words: object) -> str:
        return self._outside.run("ip", "-n", self.name, *words)

    def batch(self, lines: list[list[object]]) -> None:
        """Give `ip` many commands. All are tried, even if one fails."""
        if errors := self.commands.batch("ip", lines):
            raise CommandFailed("; ".join(errors.values()))
