"""Serve DHCP on the networks that the server gives to this host."""

import logging
import shutil
from collections.abc import Collection, Iterable
from typing import Any

from oslo_config import cfg

from ml2core.api import Bus, ResourceDict, constants
from ml2core.api.commands import Commands
from ml2core.rpc import topics

from ..base import Agent, Work
from ..hosting import Notices, StateFolder, Troubles, batches
from ..metadata.proxies import Proxies
from . import files
from .dnsmasq import Dnsmasq, is_open_to_all
from .metadata import Metadata
from .namespace import DhcpNamespace
from .network import Network, Port

LOG = logging.getLogger(__name__)

# Few enough that a call ends well within its timeout on a busy server.
_NETWORKS_PER_CALL, _PORTS_PER_CALL = 10, 500


class DhcpAgent(Agent):
    agent_type = constants.AGENT_TYPE_DHCP
    binary = "ml2-dhcp-agent"
    topic = topics.DHCP_AGENT
    follows_feeds = True

    def __init__(self, conf: cfg.ConfigOpts, bus: Bus, commands: Commands | None = None) -> None:
        super().__init__(conf, bus, commands)
        self._folder = StateFolder(conf, "dhcp")
        self._metadata, self._proxies = Metadata(conf), Proxies(conf)
        self._notices = Notices(self, "dhcp-notices")
        #: Networks that were not, or not wholly, given to it. An address may become free.
        self._doubtful: set[str] = set()
        self._networks: dict[str, Network] = {}
        self._texts: dict[str, dict[str, str]] = {}
        self._servers: dict[str, Dnsmasq] = {}
        self._changed: set[str] = set()
        self._troubles = Troubles(LOG, "Cannot serve network %s, and will try again: %s")
        #: The ports that cannot become ACTIVE before they are served, each with its network.
        self._waiting: dict[str, str] = {}

    def initialize(self) -> None:
        self.commands.require({"ip": "iproute2", "ethtool": "ethtool", "dnsmasq": "dnsmasq-base"})
        self._folder.create(0o755)
        if not is_open_to_all(self._folder.path):
            LOG.warning(
                "dnsmasq will run as root, since other users cannot enter %s. Choose a state_path "
                "that they can.",
                self._folder.path,
            )

    def configurations(self) -> dict[str, Any]:
        return {
            "dhcp_driver": "dnsmasq",
            "dhcp_lease_duration": self.conf.dhcp_lease_duration,
            "networks": len(self._networks),
        }

    def learn(self, work: Work) -> None:
        self._notices.follow()
        marked: Iterable[Any] = work.marked
        network_ids = {each for kind, each in marked if kind == "network_ids"}
        port_ids = {each for kind, each in marked if kind == "port_ids"}
        if work.resync:
            network_ids = {*self._call("get_dhcp_network_ids", host=self.host), *self._networks}
            port_ids = set()
        doubtful = self._doubtful
        if work.review and doubtful:
            doubtful = doubtful & {*self._call("get_dhcp_network_ids", host=self.host)}
            network_ids |= doubtful
        # Ports first: what a network then says of them is the newer.
        ports = self._ask("get_dhcp_ports", "port_ids", port_ids, _PORTS_PER_CALL)
        network_ids |= {port["network_id"] for port in ports} - self._networks.keys()
        networks = self._ask(
            "get_dhcp_networks", "network_ids", network_ids, _NETWORKS_PER_CALL, host=self.host
        )
        self._take_ports(port_ids, ports)
        self._take_networks(network_ids, networks)
        whole = {each["id"] for each in networks if not each["partial"]}
        self._doubtful = (doubtful | network_ids) - whole

    def apply(self, repair: bool) -> None:
        due = self._changed
        if repair:
            due = due | self._networks.keys() | self._folder.ids()
        # What is to go may hold the name of a device that is to come.
        for network_id in sorted(due, key=self._networks.__contains__):
            with self._troubles.noting(network_id):
                if network_id in self._networks:
                    self._serve(self._networks[network_id])
                else:
                    self._remove(network_id)
        self._changed = set()

    def report(self) -> None:
        waiting = {port: net for port, net in self._waiting.items() if net in self._networks}
        troubled = self._troubles.reasons
        self._waiting = {port: net for port, net in waiting.items() if net in troubled}
        try:
            ready = waiting.keys() - self._waiting.keys()
            self._ask("dhcp_ready_on_ports", "port_ids", ready, _PORTS_PER_CALL)
        except Exception:
            self._waiting = waiting
            raise

    def _take_ports(self, asked: set[str], sent: list[ResourceDict]) -> None:
        for network in self._networks.values():
            for port_id in (asked & network.ports.keys()) - {network.port_id}:
                del network.ports[port_id]
                self._note_change(network.id)
        for port in sent:
            if known := self._networks.get(port["network_id"]):
                known.ports[port["id"]] = Port.parse(port)
                self._note_change(known.id)
        self._note_waiting(sent)

    def _take_networks(self, asked: set[str], sent: list[ResourceDict]) -> None:
        parsed = (Network.parse(each, self.conf.dns_domain) for each in sent)
        found = {network.id: network for network in parsed}
        for network_id in asked:
            if found.get(network_id) != self._networks.get(network_id):
                self._note_change(network_id)
        self._networks = {i: n for i, n in self._networks.items() if i not in asked} | found
        self._note_waiting(port for network in sent for port in network["ports"])

    def _note_change(self, network_id: str) -> None:
        self._changed.add(network_id)
        self._texts.pop(network_id, None)

    def _note_waiting(self, ports: Iterable[ResourceDict]) -> None:
        self._waiting.update((port["id"], port["network_id"]) for port in ports if port["waiting"])

    def _serve(self, network: Network) -> None:
        folder = self._folder.path / network.id
        folder.mkdir(parents=True, exist_ok=True)
        folder.chmod(0o755)
        namespace, server = DhcpNamespace(self.commands, network.id), self._server(network.id)
        if (device := namespace.device(network)) is None:
            server.stop()
            device = namespace.rebuild(network)
        namespace.serve(network, device, routed=bool(self.conf.dnsmasq_dns_servers))
        if network.id not in self._texts:
            self._texts[network.id] = files.render(network, self._metadata.routes(network))
        server.converge(network, self._texts[network.id])
        serving = {device["ifname"]: network.id} if self._metadata.is_ours(network) else {}
        self._proxies.converge(namespace.commands, folder, serving)

    def _remove(self, network_id: str) -> None:
        self._server(network_id).stop()
        namespace = DhcpNamespace(self.commands, network_id)
        self._proxies.remove(namespace.commands, self._folder.path / network_id)
        namespace.remove()
        shutil.rmtree(self._folder.path / network_id, ignore_errors=True)
        del self._servers[network_id]

    def _server(self, network_id: str) -> Dnsmasq:
        if network_id not in self._servers:
            inside = DhcpNamespace(self.commands, network_id).commands
            self._servers[network_id] = Dnsmasq(self.conf, inside, self._folder.path / network_id)
        return self._servers[network_id]

    def _ask(
        self, method: str, key: str, ids: Collection[str], size: int, **more: str
    ) -> list[Any]:
        answers: list[Any] = []
        for some in batches(ids, size):
            answers += self._call(method, **{key: some}, **more) or ()
        return answers

    def _call(self, method: str, **arguments: Any) -> Any:
        return self.bus.call(None, topics.PLUGIN, method, arguments)
