"""One answer to Prometheus."""

import itertools
import logging
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence

from prometheus_client import generate_latest
from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    Metric,
)

from ml2core.db.database import DatabaseUnavailable
from ml2core.journal.backlog import Backlog, Owed, Selection
from ml2core.plugin.plugin import Plugin

from .timings import BOUNDS, Key, Timings

LOG = logging.getLogger(__name__)

#: Runs a function that reads the database, and gives up on it if that takes too long.
Ask = Callable[[Callable[[], list[Metric]]], list[Metric]]


class Scrape:
    def __init__(self, plugin: Plugin, timings: Timings, ask: Ask) -> None:
        self._plugin, self._counted, self._ask = plugin, timings, ask

    def text(self) -> bytes:
        return generate_latest(self)

    def collect(self) -> Iterator[Metric]:
        yield from self._timings()
        try:
            stored = self._ask(lambda: [*self._backlog(), *self._pools()])
        except DatabaseUnavailable as error:
            LOG.warning("the metrics lack the backlog and the pools, since %s", error)
            stored = []
        yield GaugeMetricFamily("ml2_database_up", "Whether the database answers.", bool(stored))
        yield from stored

    def _timings(self) -> Iterator[Metric]:
        requests: dict[Key, list[float]] = {}
        hooks: dict[Key, list[float]] = {}
        failures: Counter[Key] = Counter()
        for key, numbers in self._counted.rows():
            kind, labels = key[0], key[1:]
            totals = requests if kind == "request" else hooks
            so_far = totals.get(labels, ())
            totals[labels] = list(map(sum, itertools.zip_longest(numbers, so_far, fillvalue=0)))
            if kind == "failure":
                failures[labels] += int(sum(numbers[:-1]))
        yield _histogram("request", "API requests.", ("method", "route", "status"), requests)
        yield _histogram("hook", "Drivers' hooks, failed ones too.", ("driver", "hook"), hooks)
        failed = CounterMetricFamily(
            "ml2_hook_failures", "Hooks that raised.", labels=("driver", "hook")
        )
        for labels in sorted(hooks):
            failed.add_metric(labels, failures[labels])
        yield failed

    def _backlog(self) -> Iterator[Metric]:
        owed = {name: Owed(name) for name in self._plugin.journal.recipients}
        owed |= {o.driver: o for o in Backlog(self._plugin.database).by_driver(Selection())}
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


def _histogram(
    name: str, summary: str, labels: Sequence[str], series: Mapping[Key, list[float]]
) -> Metric:
    family = HistogramMetricFamily(f"ml2_{name}_duration_seconds", summary, labels=labels)
    for values, (*counts, seconds) in sorted(series.items()):
        buckets = zip([*map(str, BOUNDS), "+Inf"], itertools.accumulate(counts), strict=True)
        family.add_metric(values, list(buckets), seconds)
    return family
