"""Print l2population's table as it changes, as an agent with no ports would follow it.

    python examples/fdb_watcher.py --config-file ml2core.conf [--json] [NETWORK_ID ...]

The file needs the server's [DEFAULT] transport_url. With no ids it watches every network.
"""

import argparse
import json
import logging
import signal
import sys

from ml2core import config
from ml2core.api import ConfigError
from ml2core.rpc import MessageBus
from ml2core.rpc.callbacks import ConsumerRegistry
from ml2core.rpc.l2pop import (
    FLOODING_ENTRY,
    FdbTable,
    L2populationRpcCallBackMixin,
    L2populationRpcQueryMixin,
)


class FdbWatcher(L2populationRpcCallBackMixin, L2populationRpcQueryMixin):
    """The listener calls these methods one at a time, so the table needs no lock."""

    query_timeout = 10

    def __init__(self, bus, host, network_ids, show):
        self.bus = bus
        self.host = host
        self._network_ids = network_ids
        self._show = show
        self._table = FdbTable()
        self._shown = None
        self.listen_for_fdb_entries(bus, on_connect=self.resync)

    def resync(self):
        """No port of ours will ever make the server send the table, so ask for it."""
        ids = self._network_ids or [n.id for n in ConsumerRegistry(self.bus).bulk_pull("Network")]
        self._table.replace(self._table.networks, self.get_fdb_entries(None, ids))
        self._show_if_changed()

    def fdb_add(self, context, fdb_entries):
        self._table.add(fdb_entries)
        self._show_if_changed()

    def fdb_remove(self, context, fdb_entries):
        self._table.remove(fdb_entries)
        self._show_if_changed()

    def fdb_update(self, context, fdb_entries):
        self._table.update(fdb_entries)
        self._show_if_changed()

    def _show_if_changed(self):
        table = {
            network_id: {endpoint: sorted(entries) for endpoint, entries in endpoints.items()}
            for network_id, endpoints in self._table.networks.items()
            if not self._network_ids or network_id in self._network_ids
        }
        if table != self._shown:
            self._shown = table
            self._show(table)


def print_text(table):
    lines = [] if table else ["(no active ports)"]
    for network_id, endpoints in sorted(table.items()):
        lines.append(f"network {network_id}")
        for endpoint, entries in sorted(endpoints.items()):
            for entry in entries:
                what = "flood" if entry == FLOODING_ENTRY else "  ".join(entry)
                lines.append(f"  {endpoint:<16} {what}")
    print(*lines, sep="\n", end="\n\n", flush=True)


def print_json(table):
    print(json.dumps(table, sort_keys=True), flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--config-file", action="append", required=True, metavar="FILE")
    parser.add_argument("--json", action="store_true", help="print each table as a line of JSON")
    parser.add_argument("network_ids", nargs="*", metavar="NETWORK_ID")
    args = parser.parse_args()
    logging.basicConfig()
    try:
        conf = config.load([f"--config-file={path}" for path in args.config_file])
        if not conf.transport_url:
            raise ConfigError("Set [DEFAULT] transport_url to the server's broker.")
        bus = MessageBus(conf)
        # A name of its own, or it would take turns with this host's L2 agent at that one's queue.
        host = f"{conf.host}.fdb-watcher"
        FdbWatcher(bus, host, args.network_ids, print_json if args.json else print_text)
    except ConfigError as error:
        sys.exit(f"fdb_watcher: {error}")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        signal.pause()
    except KeyboardInterrupt:
        bus.close()


if __name__ == "__main__":
    main()
