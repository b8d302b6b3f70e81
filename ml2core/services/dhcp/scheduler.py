"""Give each network that needs DHCP to some agents."""

from collections.abc import Sequence

import sqlalchemy as sa

from ml2core.api import constants
from ml2core.db import tables
from ml2core.plugin.ml2 import Ml2Plugin
from ml2core.plugin.resource import Document
from ml2core.plugin.write import Write

from ..notices import Notices
from ..scheduling import Scheduler, hosts_of
from . import hosting


class DhcpScheduler(Scheduler):
    kind = "network"
    agent_type = constants.AGENT_TYPE_DHCP
    service = "dhcp"
    hosted = hosting.table.c.network_id
    needy = sa.select(tables.subnets.c.network_id).where(hosting.IS_SERVED)
    errors = ("InvalidDHCPAgent", "NetworkHostedByDHCPAgent", "NetworkNotHostedByDhcpAgent")

    def __init__(self, plugin: Ml2Plugin, notices: Notices) -> None:
        conf = plugin.conf
        super().__init__(
            plugin, copies=conf.dhcp_agents_per_network, failover=conf.allow_automatic_dhcp_failover
        )
        self._notices = notices

    def needs_agent(self, write: Write, document: Document) -> bool:
        return bool(hosting.served_subnets(write, document))

    def moved(self, write: Write, document: Document, before: Sequence[str]) -> None:
        network_id, hosts = document["id"], hosts_of(document)
        self._notices.send(write, network_id, {*before, *hosts}, network_ids=[network_id])
        if left := [hosting.device_id(network_id, host) for host in before if host not in hosts]:
            for port in hosting.dhcp_ports(write, network_id, left):
                parked = {"device_id": hosting.RESERVED, "binding:host_id": ""}
                self.plugin.update(write.context, "port", port["id"], parked)
        if not hosts:
            # No agent is left to wait for.
            on_it = write.find("port", tables.ports.c.network_id == network_id)
            waiting = [port["id"] for port in on_it if constants.DHCP_ENTITY in port["_blocks"]]
            self.plugin.provisioning.edit(write.context, waiting, hosting.unblocked)
