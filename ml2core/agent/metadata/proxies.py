"""Serve metadata in the namespaces of another agent, with a haproxy in each."""

import logging
from collections.abc import Mapping, Sequence
from ipaddress import ip_address
from pathlib import Path

from oslo_config import cfg

from ml2core.api import parsers
from ml2core.api.commands import CommandFailed, Commands
from ml2core.api.datapath import Address

from ..hosting import Troubles
from ..namespace import Device, is_up
from ..process import Process
from . import haproxy, meeting
from .haproxy import Door

LOG = logging.getLogger(__name__)


class Proxies:
    """They run only on a host that has a metadata agent, and their troubles hold nothing up."""

    def __init__(self, conf: cfg.ConfigOpts) -> None:
        self._conf, self._socket = conf, meeting.socket_path(conf)
        self._addresses = [
            ip_address(each) for each in (conf.metadata_ipv4_address, conf.metadata_ipv6_address)
        ]
        self._troubles = Troubles(LOG, "Cannot serve metadata in %s, and will try again: %s")
        self._has_missed_agent = False

    def converge(self, inside: Commands, folder: Path, networks: Mapping[str, str]) -> None:
        """`networks` has the network's id for each of the namespace's devices that is to serve.

        `folder` is for this namespace's files.
        """
        proxy = _Proxy(inside, folder)
        networks = networks if networks and self._has_agent() else {}
        if not networks and not proxy.was_started:
            return
        with self._troubles.noting(str(inside.namespace)):
            devices = {each["ifname"]: each for each in inside.json("ip", "-json", "address")}
            doors = [
                Door(name, devices[name]["ifindex"], address, parsers.identifier(network_id))
                for name, network_id in sorted(networks.items())
                for address in self._addresses
                if name in devices and _can_serve(devices[name], address)
            ]
            proxy.converge(self._conf, devices, doors)

    def remove(self, inside: Commands, folder: Path) -> None:
        """Call it before the namespace is deleted."""
        _Proxy(inside, folder).stop()
        self._troubles.reasons.pop(str(inside.namespace), None)

    def _has_agent(self) -> bool:
        if self._socket.is_socket():
            return True
        if not self._has_missed_agent:
            LOG.info("No metadata is served until a metadata agent has made %s", self._socket)
        self._has_missed_agent = True
        return False


class _Proxy(Process):
    def __init__(self, inside: Commands, folder: Path) -> None:
        super().__init__("haproxy", folder / "haproxy.pid", mark=str(folder / "haproxy.pid"))
        self._inside = inside
        #: It exists only while it is what the process runs with.
        self._config = folder / "haproxy.cfg"

    def converge(
        self, conf: cfg.ConfigOpts, devices: Mapping[str, Device], doors: Sequence[Door]
    ) -> None:
        wanted, present = set(map(_home, doors)), _ours(devices)
        lines: list[list[object]] = [
            ["address", "delete", each, "dev", name] for name, each in present - wanted
        ]
        lines += [_adding(*each) for each in wanted - present]
        if lines:
            # The namespace may be a new one, with the process still in the old.
            self._config.unlink(missing_ok=True)
        if errors := self._inside.batch("ip", lines):
            raise CommandFailed("; ".join(errors.values()))
        if doors:
            self._run(haproxy.render(conf, doors))
        else:
            self.stop()

    def _run(self, text: str) -> None:
        pid = self.pid()
        if pid and self._config.exists() and self._config.read_text() == text:
            return
        if not pid:
            self.stop()
        self._config.unlink(missing_ok=True)
        draft = self._config.with_suffix(".new")
        draft.write_text(text)
        # The former process ends once it has answered what it was asked.
        former = ("-sf", pid) if pid else ()
        self._inside.run("haproxy", "-D", "-p", self._mark, "-f", draft, *former)
        draft.replace(self._config)


def _can_serve(device: Device, address: Address) -> bool:
    """It needs an address of that version. It gets none of IPv6 if its MTU is too small."""
    return is_up(device) and any(
        ip_address(each["local"]).version == address.version
        for each in device["addr_info"]
        if not _is_ours(each)
    )


def _home(door: Door) -> tuple[str, Address]:
    """The device that holds the address. On `lo` it serves every device, and is never announced."""
    is_per_link = door.address.version == 6 and door.address.is_link_local
    return door.device if is_per_link else "lo", door.address


def _adding(device: str, address: Address) -> list[object]:
    # With no preferred lifetime it is never chosen as a source, as of router advertisements.
    flags = ("noprefixroute", "preferred_lft", 0, *(["nodad"] if address.version == 6 else []))
    return ["address", "add", address, "dev", device, *flags]


def _is_ours(address: Mapping[str, object]) -> bool:
    return bool(address.get("noprefixroute") and address.get("deprecated"))


def _ours(devices: Mapping[str, Device]) -> set[tuple[str, Address]]:
    return {
        (name, ip_address(each["local"]))
        for name, device in devices.items()
        for each in device["addr_info"]
        if _is_ours(each)
    }
