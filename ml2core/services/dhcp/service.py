"""The DHCP service plugin, which is always on. Until a DHCP agent reports, no port notices."""

from collections import defaultdict
from collections.abc import Sequence

from ml2core.api import (
    Change,
    Edit,
    Recipient,
    ResourceExtension,
    ServicePlugin,
    Worker,
    Write,
    constants,
    stored,
)
from ml2core.rpc import topics

from ..agent_routes import AgentRoutes
from ..notices import Notices
from ..scheduling import hosts_of, is_paused
from . import hosting
from .calls import Calls
from .scheduler import DhcpScheduler

_PORT_NEWS = ("mac_address", "fixed_ips", "extra_dhcp_opts", "device_owner")
# These say which agent a DHCP port belongs to.
_OWN_PORT_NEWS = ("device_id", "binding:host_id")


class DhcpService(ServicePlugin):
    """DHCP for the subnets that want it."""

    def get_api_resources(self) -> Sequence[ResourceExtension]:
        self.notices = Notices("dhcp-notices", self.core, topics.DHCP_AGENT, "dhcp_changed")
        self.scheduler = scheduler = DhcpScheduler(self.core.conf, self.notices)
        return [scheduler, AgentRoutes(scheduler), _Subnets(scheduler), _Ports(scheduler)]

    def get_recipients(self) -> Sequence[Recipient]:
        return [self.notices]

    def initialize(self) -> None:
        self.core.bus.serve(topics.PLUGIN, Calls(self.core, self.scheduler).methods, version="1.10")

    def get_workers(self) -> Sequence[Worker]:
        return [self.scheduler.worker()]


class _Ports(ResourceExtension):
    name = "port"

    def __init__(self, scheduler: DhcpScheduler) -> None:
        self._scheduler = scheduler

    def prepare(self, write: Write, edits: Sequence[Edit]) -> None:
        """Keep a new port from ACTIVE until its lease is ready."""
        for edit in edits:
            port = edit.document
            if port is None or edit.original or port["device_owner"].startswith("network:"):
                continue
            network = write.get_one("network", port["network_id"])
            if is_paused(network):
                self._scheduler.schedule(write, [network])
                network = write.get_one("network", port["network_id"])
            subnet_ids = [ip["subnet_id"] for ip in port["fixed_ips"]]
            if hosts_of(network) and hosting.serves_any(write, network, subnet_ids):
                port |= stored.with_block(port, constants.DHCP_ENTITY)

    def changed(self, write: Write, changes: Sequence[Change]) -> None:
        changed: dict[str, list[Change]] = defaultdict(list)
        for change in filter(_is_news, changes):
            changed[change.current["network_id"]].append(change)
        for network_id, news in changed.items():
            # An agent's own port is repaired when the agent asks for the whole network.
            if any(map(_is_of_an_agent, news)):
                self._scheduler.notify(write, network_id, network_ids=[network_id])
            else:
                self._scheduler.notify(write, network_id, port_ids=[c.current["id"] for c in news])


def _is_news(change: Change) -> bool:
    is_renamed = "dns_name" in change.current and change.alters("dns_name")
    is_taken = _is_of_an_agent(change) and change.alters(*_OWN_PORT_NEWS)
    return change.operation != "update" or change.alters(*_PORT_NEWS) or is_renamed or is_taken


def _is_of_an_agent(change: Change) -> bool:
    ports = change.current, change.original or change.current
    return any(port["device_owner"] == constants.DEVICE_OWNER_DHCP for port in ports)


class _Subnets(ResourceExtension):
    name = "subnet"

    def __init__(self, scheduler: DhcpScheduler) -> None:
        self._scheduler = scheduler

    def changed(self, write: Write, changes: Sequence[Change]) -> None:
        hosting.note_unserved(write, changes)
        for network_id in {change.current["network_id"] for change in changes}:
            self._scheduler.notify(write, network_id, network_ids=[network_id])
        served = [
            change.current["network_id"]
            for change in changes
            if change.operation != "delete" and hosting.is_served(change.current)
        ]
        if served:
            self._scheduler.schedule(write, write.get("network", served).values())
