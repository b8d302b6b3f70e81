"""Announce l2population's table as EVPN routes, and report the routes of BGP's neighbours."""

import argparse
import logging
import signal
import sys
import threading
from typing import Any

from oslo_config import cfg

from ml2core import config
from ml2core.agent import Agent, Work
from ml2core.api import Bus, ConfigError, RequestContext
from ml2core.api.commands import CommandFailed
from ml2core.rpc import MessageBus
from ml2core.rpc.l2pop import FdbEntries, L2populationRpcCallBackMixin, L2populationRpcQueryMixin

from .gobgp import GoBgp
from .routes import AGENT_TYPE, Route

OPTIONS = [
    cfg.IntOpt("as_number", default=65000, min=1, max=65535, help="Route targets are AS:VNI."),
    cfg.PortOpt("gobgp_port", default=50051, min=1, help="Of gobgpd's API, on 127.0.0.1."),
]


class EvpnAgent(Agent, L2populationRpcCallBackMixin, L2populationRpcQueryMixin):
    """A message only names the networks to ask about again, so their order does not matter."""

    agent_type = AGENT_TYPE
    binary = "ml2-evpn"

    def __init__(self, conf: cfg.ConfigOpts, bus: Bus) -> None:
        super().__init__(conf, bus)
        config.register(conf, {"evpn": OPTIONS})
        # A name of its own, or it would take turns with this host's L2 agent at that one's queue.
        self.host = f"{conf.host}.evpn"
        self._gobgp = GoBgp(self.commands, conf.evpn.gobgp_port, conf.evpn.as_number)
        self._tables: FdbEntries = {}

    def initialize(self) -> None:
        self.commands.require({"gobgp": "gobgpd"})
        self.listeners.append(self.listen_for_fdb_entries(self.bus, on_connect=self.resync))

    def configurations(self) -> dict[str, Any]:
        """The server's `evpn` driver passes these on to the hosts."""
        return {"routes": sorted(self._gobgp.routes(learnt=True))}

    def fdb_add(self, context: RequestContext, fdb_entries: FdbEntries) -> None:
        self.mark(*fdb_entries)

    def fdb_remove(self, context: RequestContext, fdb_entries: FdbEntries) -> None:
        self.mark(*fdb_entries)

    def fdb_update(self, context: RequestContext, fdb_entries: FdbEntries) -> None:
        self.mark(*fdb_entries.get("chg_ip", ()))

    def learn(self, work: Work) -> None:
        if work.resync:
            ids, kept = [network.id for network in self.resources.bulk_pull("Network")], {}
        else:
            ids = [str(each) for each in work.marked]
            kept = {key: table for key, table in self._tables.items() if key not in work.marked}
        # `source` keeps the neighbours' own routes from being announced back to them.
        self._tables = kept | self.get_fdb_entries(None, ids, source="evpn")

    def apply(self, repair: bool) -> None:
        wanted = {
            Route(table["segment_id"], endpoint, entry)
            for table in self._tables.values()
            if table["network_type"] == "vxlan"
            for endpoint, entries in table["ports"].items()
            for entry in entries
        }
        announced = self._gobgp.routes(learnt=False)
        # A port that has moved keeps its route's key, so the withdrawals must come first.
        steps = [(self._gobgp.withdraw, route) for route in announced - wanted]
        steps += [(self._gobgp.announce, route) for route in wanted - announced]
        refusal = None
        for step, route in steps:
            try:
                step(route)
            except CommandFailed as error:
                refusal = error
        if refusal:
            raise refusal


def main() -> None:
    parser = argparse.ArgumentParser(prog="ml2-evpn", description=__doc__)
    parser.add_argument("--config-file", action="append", required=True, metavar="FILE")
    paths = parser.parse_args().config_file
    logging.basicConfig(level=logging.INFO)
    stopping = threading.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: stopping.set())
    try:
        conf = config.load([f"--config-file={path}" for path in paths])
        if not conf.transport_url:
            raise ConfigError("Set [DEFAULT] transport_url to the server's broker.")
        bus = MessageBus(conf)
        agent = EvpnAgent(conf, bus)
        agent.start()
    except ConfigError as error:
        sys.exit(f"ml2-evpn: {error}")
    stopping.wait()
    agent.stop()
    bus.close()
