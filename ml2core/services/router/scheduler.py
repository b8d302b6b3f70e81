"""A router runs on one L3 agent, and its ports are bound to that agent's host."""

from collections.abc import Sequence

import sqlalchemy as sa

from ml2core.api import Conflict, constants
from ml2core.plugin.ml2 import Ml2Plugin
from ml2core.plugin.resource import Document
from ml2core.plugin.write import Write

from ..notices import Notices
from ..scheduling import Scheduler, hosts_of
from . import tables, topology


def binding_of(router: Document) -> dict[str, str]:
    return {"binding:host_id": next(iter(hosts_of(router)), "")}


class RouterScheduler(Scheduler):
    kind = "router"
    agent_type = constants.AGENT_TYPE_L3
    service = "l3"
    hosted = tables.hosts.c.router_id
    needy = sa.select(tables.routers.c.id)
    errors = ("InvalidL3Agent", "RouterHostedByL3Agent", "RouterNotHostedByL3Agent")

    def __init__(self, plugin: Ml2Plugin, notices: Notices) -> None:
        super().__init__(plugin, copies=1, failover=plugin.conf.allow_automatic_l3agent_failover)
        self._notices = notices

    def notify(self, write: Write, router: Document, also: Sequence[str] = ()) -> None:
        self._notices.send(write, router["id"], {*hosts_of(router), *also}, routers=[router["id"]])

    def moved(self, write: Write, document: Document, before: Sequence[str]) -> None:
        self.notify(write, document, before)
        for port_id in topology.port_ids(document):
            topology.edit_port(write, port_id, binding_of(document))

    def add_host(self, write: Write, document: Document, host: str) -> None:
        if others := set(hosts_of(document)) - {host}:
            raise Conflict(
                f"Router {document['id']} is on the L3 agent of host {min(others)}. Remove it "
                "from there first.",
                error_type=self.errors[1],
            )
        self.give(write, document, [host])
