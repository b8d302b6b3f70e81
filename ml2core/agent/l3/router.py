"""Make one router's namespace match its plan."""

import contextlib
import json
import shutil
from collections.abc import Collection, Iterable
from ipaddress import ip_network
from pathlib import Path

from ml2core.api import ResourceDict
from ml2core.api.commands import CommandFailed, Commands
from ml2core.api.datapath import tap_name

from ..dnsmasq import DnsmasqProcess
from ..namespace import Device, Namespace, is_up
from .nftables import NftTable
from .plan import GATEWAY, INTERFACE, Link, Plan

_SETTINGS = {
    1: (
        *("ipv4/ip_forward", "ipv6/conf/all/forwarding", "ipv4/conf/all/promote_secondaries"),
        *("ipv4/conf/all/arp_ignore", "ipv4/conf/all/arp_notify", "ipv6/conf/all/ndisc_notify"),
    ),
    0: ("ipv6/conf/default/accept_ra", "ipv6/conf/default/accept_dad"),
}


class Router:
    """Its folder marks the namespace as the agent's, and holds what was last applied."""

    def __init__(self, host: Commands, folder: Path) -> None:
        self.namespace = Namespace(host, f"qrouter-{folder.name}", (INTERFACE, GATEWAY))
        self._folder = folder
        self._table = NftTable(self.namespace.commands, "router")
        self._advertiser = DnsmasqProcess(self.namespace.commands, folder)
        self._announced: dict[str, object] = {}

    def last_applied(self) -> ResourceDict | None:
        with contextlib.suppress(OSError, ValueError):
            return dict(json.loads((self._folder / "router.json").read_text()))
        return None

    def prepare(self) -> None:
        """See that the namespace exists. A new one has no link, so it forwards nothing yet."""
        self._folder.mkdir(parents=True, exist_ok=True)
        if self.namespace.devices() is None:
            self._advertiser.stop()
            self.namespace.create()
        self.namespace.tune(_SETTINGS)

    def converge(
        self, router: ResourceDict, taps: Collection[str], closed: Collection[str], may_open: bool
    ) -> CommandFailed | None:
        """`taps` are the host's devices. Without `may_open`, no link is brought up.

        The error of a route that the kernel refuses is returned, since the rest of it works.
        """
        plan = Plan(router)
        self._close(link for link in plan.links if link.port["id"] in closed)
        # Before any link is up, so that no connection starts without its translation.
        self._table.ensure(plan.ruleset())
        self._end_stale_connections(plan, router)
        devices, up = self._plug(plan, taps), []
        for link in plan.links:
            device, port = devices[link.name], link.port
            is_open = port["id"] not in closed and (may_open or is_up(device))
            # A disabled router stays plugged in, so its ports are wired and ready.
            if router["admin_state_up"] and is_open:
                self.namespace.configure(device, port["mac_address"], port["mtu"], link.addresses)
                self._announce(link)
                up.append(link)
            else:
                self._announced.pop(link.name, None)
                if is_up(device):
                    self.namespace.ip("link", "set", "dev", link.name, "down")
        try:
            self._route(plan, up)
        except CommandFailed as error:
            return error
        finally:
            self._advertise(plan.advertising() if router["admin_state_up"] else [])
        return None

    def remove(self) -> None:
        self._advertiser.stop()
        self.namespace.remove()
        shutil.rmtree(self._folder, ignore_errors=True)

    def _close(self, links: Iterable[Link]) -> None:
        """It comes first, so that no later step's failure leaves one open."""
        if names := {link.name for link in links}:
            for name, device in (self.namespace.devices() or {}).items():
                if name in names and is_up(device):
                    self.namespace.ip("link", "set", "dev", name, "down")

    def _plug(self, plan: Plan, taps: Collection[str]) -> dict[str, Device]:
        devices = self.namespace.devices() or {}
        sound = {link.name for link in plan.links if tap_name(link.port["id"]) in taps}
        for name in devices.keys() - sound:
            self.namespace.ip("link", "delete", "dev", name)
            del devices[name]
        for link in plan.links:
            if link.name not in devices:
                port = link.port
                devices[link.name] = self.namespace.plug(port["id"], link.name, port["mac_address"])
        return devices

    def _announce(self, link: Link) -> None:
        """Tell neighbours and switches where the addresses are; again once the port is wired."""
        news = link.addresses, link.port["status"]
        if self._announced.get(link.name) != news:
            # With arp_notify, setting the MAC sends a gratuitous ARP for each address.
            self.namespace.ip("link", "set", "dev", link.name, "address", link.port["mac_address"])
            self._announced[link.name] = news

    def _route(self, plan: Plan, links: Collection[Link]) -> None:
        wanted = plan.routes(links)
        lines: list[list[object]] = [
            ["route", "replace", prefix, "proto", "static", "metric", metric, *words]
            for (prefix, metric), words in wanted.items()
        ]
        for family, anywhere in (("-4", "0.0.0.0/0"), ("-6", "::/0")):
            listed = self.namespace.ip(family, "-json", "route", "show", "proto", "static")
            for route in json.loads(listed or "[]"):
                prefix = ip_network(anywhere if route["dst"] == "default" else route["dst"])
                if (prefix, metric := route.get("metric", 0)) not in wanted:
                    lines.append(["route", "delete", prefix, "proto", "static", "metric", metric])
        self.namespace.batch(lines)

    def _end_stale_connections(self, plan: Plan, router: ResourceDict) -> None:
        """A connection keeps the translation that it began with, whatever the rules now say."""
        before = self.last_applied()
        if before == router:
            return
        changed = Plan(before).translations() ^ plan.translations() if before else set()
        for address in {outer for outer, _ in changed}:
            for side in ("--orig-dst", "--reply-dst"):
                # It exits with 1 if nothing matched.
                self.namespace.commands.run("conntrack", "--delete", side, address, ok=(0, 1))
        draft = self._folder / "router.new"
        draft.write_text(json.dumps(router))
        draft.replace(self._folder / "router.json")

    def _advertise(self, arguments: list[str]) -> None:
        if arguments and not self._advertiser.pid_with(arguments):
            self._advertiser.stop()
            self._advertiser.start(arguments)
        elif not arguments and self._advertiser.was_started:
            self._advertiser.stop()
