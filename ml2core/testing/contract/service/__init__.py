"""The examination of a service plugin, through the API and as users of two projects."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from ml2core.managers.service_manager import ServiceManager

from ...cloud import ApiClient
from ..classes import Contract
from ..report import Report
from . import rules
from .bench import ServiceBench
from .isolation import Isolation
from .makers import CannotMake, Makers
from .migrations import check_migrations
from .rollback import check_rollback
from .round_trips import RoundTrip


class ServicePluginContract(Contract):
    """Set `driver`. The rest lets the kit reach more of it."""

    #: By kind: attributes for a create, where the kit cannot guess them.
    examples: Mapping[str, Mapping[str, Any]] = {}
    #: The plugin's tables that share a `MetaData` with none of its resources and indexes.
    tables: Sequence[sa.Table] = ()

    _manager = ServiceManager
    _rules = rules.SERVICE_RULES

    def example(self, kind: str, client: ApiClient) -> Mapping[str, Any]:
        """Override this if an example needs other resources, which `client` can create."""
        return self.examples.get(kind, {})

    def _examine(self, report: Report, directory: Path) -> None:
        with ServiceBench(self, report, directory / "with") as bench:
            bench.start_workers()
            check_migrations(bench, self.tables, directory / "without")
            for name in self.examples.keys() - bench.server.engine.kinds.keys():
                report.fault(rules.ROUND_TRIP, "`examples`", f"names {name}, which is no kind")
            makers = Makers(bench, self.example)
            for kind in bench.kinds:
                try:
                    RoundTrip(makers, kind).run()
                    check_rollback(makers, kind)
                    Isolation(makers, kind).run()
                except CannotMake as refusal:
                    refusal.check_rules(report)
