"""Further records, which other plugins add to the tables and announce by broadcast."""

import logging
import threading
from collections.abc import Callable, Iterable
from typing import Any, Final

import sqlalchemy as sa

from ml2core.api import Core, Listener, RequestContext, chunks
from ml2core.rpc import checked, topics
from ml2core.rpc.l2pop import FEED, FURTHER_RECORDS, FdbEntries

LOG = logging.getLogger(__name__)

#: Called with the context, a network's id, the table and `exclude_host`. Returns the table.
FdbSource = Callable[..., FdbEntries]

#: Among the roles of the driver's own broadcasts, while there are sources.
OWN_ROLE: Final = "l2population"


class Sources:
    """A `Worker`. Our agents get no broadcast, so it passes the sources' on to the feed."""

    def __init__(self, core: Core) -> None:
        self._core = core
        self.by_name: dict[str, FdbSource] = {}
        self._lock = threading.Lock()
        self._is_started = False
        self._listener: Listener | None = None

    def add(self, name: str, source: FdbSource) -> None:
        self.by_name[name] = source
        self._listen()

    def extended(
        self, context: RequestContext, table: FdbEntries, host: Any = None, without: Any = None
    ) -> FdbEntries:
        """One network's table. A source that fails must not keep the rest from the agents."""
        [network_id] = table
        for name, source in self.by_name.items():
            try:
                if name != without:
                    table = dict(source(context, network_id, table, exclude_host=host))
            except Exception:
                LOG.exception("source %s gave no table for network %s", name, network_id)
        return table

    def start(self) -> None:
        self._is_started = True
        self._listen()

    def stop(self) -> None:
        if self._listener:
            self._listener.stop()

    def wait(self) -> None:
        """The bus waits for its listeners."""

    def add_fdb_entries(self, context: RequestContext, fdb_entries: Any, **_: Any) -> None:
        if OWN_ROLE not in context.roles:
            self._touch(checked("fdb_entries", fdb_entries, dict[str, Any]))

    def remove_fdb_entries(self, context: RequestContext, fdb_entries: Any, **_: Any) -> None:
        self.add_fdb_entries(context, fdb_entries)

    def update_fdb_entries(self, context: RequestContext, fdb_entries: Any, **_: Any) -> None:
        for networks in checked("fdb_entries", fdb_entries, dict[str, Any]).values():
            self.add_fdb_entries(context, networks)

    def _listen(self) -> None:
        methods = [self.add_fdb_entries, self.remove_fdb_entries, self.update_fdb_entries]
        with self._lock:
            if self._is_started and self.by_name and not self._listener:
                self._listener = self._core.bus.listen(
                    topics.L2POP_UPDATE, methods, host="ml2core-server", on_connect=self._touch_all
                )

    def _touch_all(self) -> None:
        store = self._core.store
        self._touch(row[0] for row in store.select(sa.select(store.columns("network")["id"])))

    def _touch(self, network_ids: Iterable[str]) -> None:
        for some in chunks(network_ids):
            self._core.producer.touch(FEED, [(each, FURTHER_RECORDS) for each in some])
