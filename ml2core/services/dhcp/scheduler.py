"""Give each network that needs DHCP to some agents."""

from collections.abc import Sequence
from typing import Any

import sqlalchemy as sa
from oslo_config import cfg

from ml2core.api import Change, Document, Edit, Write, constants

from ..notices import Notices
from ..scheduling import Scheduler, hosts_of
from . import hosting

#: The kind of the change that says that a network has other `hosts`.
MOVE = "dhcp-hosts"


class DhcpScheduler(Scheduler):
    name = "network"
    agent_type = constants.AGENT_TYPE_DHCP
    service = "dhcp"
    hosted = hosting.table.c.network_id
    errors = ("InvalidDHCPAgent", "NetworkHostedByDHCPAgent", "NetworkNotHostedByDhcpAgent")

    def __init__(self, conf: cfg.ConfigOpts, notices: Notices) -> None:
        super().__init__(
            copies=conf.dhcp_agents_per_network, failover=conf.allow_automatic_dhcp_failover
        )
        self._notices = notices

    def needy(self) -> sa.Select[Any]:
        return hosting.served_networks(self.core.store)

    def prepare(self, write: Write, edits: Sequence[Edit]) -> None:
        for edit in edits:
            if edit.document and not edit.original:
                edit.document[hosting.UNSERVED] = []

    def recompute(self, documents: Sequence[Document]) -> list[Document]:
        knowing = {each["id"]: each for each in documents if hosting.UNSERVED in each}
        subnets = self.core.store.get("subnet", (i for n in knowing.values() for i in n["subnets"]))
        unserved = {own_id for own_id, each in subnets.items() if not hosting.is_served(each)}
        return [
            each | {hosting.UNSERVED: sorted(unserved.intersection(each["subnets"]))}
            if each["id"] in knowing
            else each
            for each in documents
        ]

    def changed(self, write: Write, changes: Sequence[Change]) -> None:
        for change in changes:
            if change.operation == "delete" or change.alters("mtu"):
                self.notify(write, change.current["id"], network_ids=[change.current["id"]])

    def notify(self, write: Write, network_id: str, **ids: Sequence[str]) -> None:
        self._notices.send(write, network_id, hosts_of(write.get_one("network", network_id)), **ids)

    def needs_agent(self, write: Write, document: Document) -> bool:
        return hosting.serves_any(write, document, document["subnets"])

    def moved(self, write: Write, document: Document, before: Sequence[str]) -> None:
        network_id, hosts = document["id"], hosts_of(document)
        self._notices.send(write, network_id, {*before, *hosts}, network_ids=[network_id])
        move = Change(
            kind=MOVE,
            operation="update",
            current={"id": network_id, "hosts": hosts},
            original={"id": network_id, "hosts": list(before)},
            request=write.context.to_dict(),
        )
        write.announce(move)
        for host in sorted(set(before) - set(hosts)):
            for port in hosting.ports_of_host(self.core.store, write, network_id, host):
                parked = {"device_id": hosting.RESERVED, "binding:host_id": ""}
                write.update("port", port["id"], parked)
        if not hosts:
            # No agent is left to wait for.
            on_it = write.find("port", self.core.store.columns("port")["network_id"] == network_id)
            waiting = [port["id"] for port in on_it if hosting.is_waiting(port)]
            self.core.complete_ports(write.context, waiting, constants.DHCP_ENTITY)
