"""Check one call of `bind_port`. The server treats any error as declining, which hides faults."""

import copy
from collections.abc import Callable, Sequence
from typing import Any

from ml2core.api import ApiError, ResourceDict, Segment, constants

from .. import rules
from ..report import Report, Rule, raised
from ..watched import Watched

_METHODS = ("set_binding", "continue_binding", "decline", "allocate_dynamic_segment", "host_agents")


class Offer:
    """Takes the place of the context's methods, so it sees the errors that a driver swallows."""

    def __init__(self, report: Report, context: Any) -> None:
        self._report = report
        self._context = context
        self._real = type(context)
        self._offered = [segment["id"] for segment in context.segments_to_bind]
        self._choices = 0
        self._judged: list[BaseException] = []
        self.agent_types: set[str] = set()
        #: The keys that were looked up in agents' configurations, and whether they were there.
        self.asked: dict[str, bool] = {}
        self.allocated: dict[str, Segment] = {}
        self.reasons: list[str] = []
        for name in _METHODS:
            setattr(context, name, getattr(self, name))

    def check_rules(self, error: BaseException | None) -> None:
        missing = [key for key, is_there in self.asked.items() if not is_there]
        if isinstance(error, KeyError | TypeError | AttributeError) and missing:
            self._excuse(f"it needs {missing[-1]!r} from the host's agent; give it in `agent`")
        elif error is None or error in self._judged:
            self._report.check(rules.DECLINES, True)
        else:
            self._report.fault(rules.DECLINES, "bind_port", raised(error))

    def decline(self, reason: str) -> None:
        self.reasons.append(str(reason))

    def set_binding(
        self, segment_id: str, vif_type: str, vif_details: Any, status: str | None = None
    ) -> None:
        self._choose(rules.VIF, self._real.set_binding, segment_id, vif_type, vif_details, status)

    def continue_binding(self, segment_id: str, next_segments_to_bind: Sequence[Segment]) -> None:
        self._report.explain(rules.VIF, "the driver leaves the last level to another")
        if len(self._context.binding_levels or ()) + 1 >= constants.MAX_BINDING_LEVELS:
            self._report.fault(rules.CHAIN, "bind_port", "still continues at the last level")
        self._choose(rules.CHAIN, self._real.continue_binding, segment_id, next_segments_to_bind)

    def allocate_dynamic_segment(self, segment: Segment) -> Segment:
        try:
            allocated: Segment = self._real.allocate_dynamic_segment(self._context, segment)
        except ApiError as error:
            # The kit's configuration lacks the pool, which is not the driver's fault.
            self._judged.append(error)
            self._excuse(f"its dynamic segment was refused, so give it a pool in `config`: {error}")
            raise
        self.allocated[allocated["id"]] = copy.copy(allocated)
        return allocated

    def host_agents(self, agent_type: str) -> list[ResourceDict]:
        self.agent_types.add(agent_type)
        return [
            agent | {"configurations": Watched(agent["configurations"], self.asked)}
            for agent in self._real.host_agents(self._context, agent_type)
        ]

    def _choose(self, rule: Rule, method: Callable[..., None], segment_id: str, *more: Any) -> None:
        report, called = self._report, f"called {method.__name__}"
        self._choices += 1
        what = f"{called} with {segment_id!r}, which is not the id of a segment on offer"
        is_fair = report.check(rules.OFFERED, segment_id in self._offered, "bind_port", what)
        what = f"{called} after it had already chosen"
        is_fair &= report.check(rules.OFFERED, self._choices == 1, "bind_port", what)
        try:
            method(self._context, segment_id, *more)
        except Exception as error:
            self._judged.append(error)
            report.check(rule, not is_fair, "bind_port", f"{called} wrongly: {error}")
            raise
        report.check(rule, True)

    def _excuse(self, reason: str) -> None:
        for rule in (rules.OFFERED, rules.VIF, rules.CHAIN, rules.DYNAMIC, rules.AGENT):
            self._report.explain(rule, f"the driver bound no port, since {reason}")
        self._report.explain(rules.DECLINES, reason)
