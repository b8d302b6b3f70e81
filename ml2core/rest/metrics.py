"""One answer to Prometheus."""

import logging
from collections.abc import Callable, Iterator

from prometheus_client import generate_latest
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from ml2core.db.database import DatabaseUnavailable
from ml2core.journal.backlog import Backlog, Owed, Selection
from ml2core.plugin.ml2 import Ml2Plugin

LOG = logging.getLogger(__name__)

#: Runs a function that reads the database, and gives up on it if that takes too long.
Ask = Callable[[Callable[[], list[Metric]]], list[Metric]]


class Scrape:
    def __init__(self, plugin: Ml2Plugin, counted: Collector, ask: Ask) -> None:
        self._plugin, self._counted, self._ask = plugin, counted, ask

    def text(self) -> bytes:
        return generate_latest(self)

    def collect(self) -> Iterator[Metric]:
        yield from self._counted.collect()
        try:
            stored = self._ask(lambda: [*self._backlog(), *self._pools()])
        except DatabaseUnavailable as error:
            LOG.warning("the metrics lack the backlog and the pools, since %s", error)
            stored = []
        yield GaugeMetricFamily("ml2_database_up", "Whether the database answers.", bool(stored))
        yield from stored

    def _backlog(self) -> Iterator[Metric]:
        owed = {name: Owed(name) for name in self._plugin.engine.journal.recipients}
        owed |= {o.driver: o for o in Backlog(self._plugin.engine.database).by_driver(Selection())}
        for name, field, summary in (
            ("backlog", "calls", "Calls that the driver is owed."),
            ("backlog_age_seconds", "oldest_seconds", "The age of the oldest of them."),
            ("failing", "failing", "Those of them that have failed."),
            ("parked", "parked", "Those of them that wait for the operator."),
        ):
            gauge = GaugeMetricFamily(f"ml2_journal_{name}", summary, labels=["driver"])
            for driver, each in owed.items():
                gauge.add_metric([driver], getattr(each, field))
            yield gauge

    def _pools(self) -> Iterator[Metric]:
        labels = ("network_type", "physical_network")
        size = GaugeMetricFamily("ml2_segment_pool_size", "Ids in the pool.", labels=labels)
        used = GaugeMetricFamily("ml2_segment_pool_used", "Ids taken or held.", labels=labels)
        for network_type, driver in self._plugin.drivers.types.by_type.items():
            try:
                for pool in driver.get_pool_usage():
                    size.add_metric((network_type, pool.physical_network or ""), pool.size)
                    used.add_metric((network_type, pool.physical_network or ""), pool.used)
            except DatabaseUnavailable:
                raise
            except Exception:
                LOG.exception("type driver %s failed in get_pool_usage", network_type)
        yield from (size, used)
