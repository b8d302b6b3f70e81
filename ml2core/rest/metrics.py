"""One answer to Prometheus."""

import logging
from collections import Counter
from collections.abc import Callable, Iterator

import sqlalchemy as sa
from prometheus_client import generate_latest
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from ml2core.api import constants
from ml2core.db.database import DatabaseUnavailable
from ml2core.db.tables import agents, ports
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
            stored = self._ask(self._stored)
        except DatabaseUnavailable as error:
            LOG.warning("the metrics lack what the database holds, since %s", error)
            stored = []
        yield GaugeMetricFamily("ml2_database_up", "Whether the database answers.", bool(stored))
        yield from stored

    def _stored(self) -> list[Metric]:
        parts = self._backlog, self._pools, self._agents, self._bindings, self._of_services
        return [metric for part in parts for metric in part()]

    def _backlog(self) -> Iterator[Metric]:
        owed = {name: Owed(name) for name in self._plugin.engine.journal.recipients}
        owed |= {o.driver: o for o in Backlog(self._plugin.engine.database).by_driver(Selection())}
        for name, field, summary in (
            ("backlog", "calls", "The driver's pending calls."),
            (
                "backlog_age_seconds",
                "oldest_seconds",
                "The age of the driver's oldest pending call.",
            ),
            ("failing", "failing", "The driver's pending calls that have failed."),
            ("parked", "parked", "The driver's parked calls, which wait for the operator."),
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

    def _agents(self) -> Iterator[Metric]:
        labels = ["agent_type"]
        known = GaugeMetricFamily("ml2_agents", "Agents that are enabled.", labels=labels)
        dead = GaugeMetricFamily("ml2_agents_dead", "Agents that are not alive.", labels=labels)
        silent = Counter(a["agent_type"] for a in self._plugin.agents.dead() if a["admin_state_up"])
        counting = sa.select(agents.c.agent_type, sa.func.count()).where(agents.c.admin_state_up)
        for agent_type, count in self._plugin.engine.select(counting.group_by(agents.c.agent_type)):
            known.add_metric([agent_type], count)
            dead.add_metric([agent_type], silent[agent_type])
        yield from (known, dead)

    def _bindings(self) -> Iterator[Metric]:
        failed = ports.c.vif_type == constants.VIF_TYPE_BINDING_FAILED
        [(count,)] = self._plugin.engine.select(sa.select(sa.func.count()).where(failed))
        yield GaugeMetricFamily(
            "ml2_ports_binding_failed", "Ports that no driver could bind.", count
        )

    def _of_services(self) -> Iterator[Metric]:
        for name, service in self._plugin.drivers.services.drivers.items():
            try:
                yield from service.get_metrics()
            except DatabaseUnavailable:
                raise
            except Exception:
                LOG.exception("service plugin %s failed in get_metrics", name)
