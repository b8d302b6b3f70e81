"""What an examination has found, rule by rule."""

import os
import sysconfig
import traceback
from collections import defaultdict
from dataclasses import dataclass
from typing import Literal

_MAX_SHOWN = 5


@dataclass(frozen=True)
class Rule:
    name: str
    says: str
    cure: str
    #: Why the rule is skipped if nothing has put it to the test.
    idle: str = "the driver has none of the methods that the rule is about"


@dataclass(frozen=True)
class Verdict:
    rule: str
    result: Literal["passed", "failed", "skipped"]
    detail: str = ""


class Report:
    def __init__(self) -> None:
        #: What the kit is doing, for the messages.
        self.scene = ""
        #: Grows with every check, so that a watchdog can tell a slow driver from a stuck one.
        self.progress = 0
        #: Why the examination ended early.
        self.abandoned = ""
        self._tested: set[Rule] = set()
        self._faults: dict[Rule, dict[str, str]] = defaultdict(dict)
        self._reasons: dict[Rule, str] = {}
        self._undecided: dict[Rule, str] = {}
        self._remarks: dict[Rule, str] = {}

    def check(self, rule: Rule, holds: object, where: str = "", otherwise: str = "") -> bool:
        """Note a test of the rule. Of each method's faults, the first is kept."""
        self.progress += 1
        self._tested.add(rule)
        if not holds:
            scene = f"\n    while testing {self.scene}" if self.scene else ""
            self._faults[rule].setdefault(where, f"{where} {otherwise}{scene}")
        return bool(holds)

    def fault(self, rule: Rule, where: str, what: str) -> None:
        self.check(rule, False, where, what)

    def explain(self, rule: Rule, reason: str) -> None:
        """Give a better reason than the rule's own, should it stay untested."""
        self._reasons.setdefault(rule, reason)

    def remark(self, rule: Rule, gap: str) -> None:
        """Say what the kit had to leave out, should the rule pass."""
        self._remarks.setdefault(rule, gap)

    def leave_undecided(self, rule: Rule, reason: str) -> None:
        self._undecided.setdefault(rule, reason)

    def is_closed(self, rule: Rule) -> bool:
        """Whether the rule can no longer pass."""
        return bool(self._faults[rule]) or rule in self._undecided

    def has_fault(self, rule: Rule, where: str) -> bool:
        return where in self._faults[rule]

    def verdict(self, rule: Rule) -> Verdict:
        if faults := list(self._faults[rule].values()):
            lines = [f"Rule {rule.name}: {rule.says}", *(f"  - {f}" for f in faults[:_MAX_SHOWN])]
            if len(faults) > _MAX_SHOWN:
                lines.append(f"  - and {len(faults) - _MAX_SHOWN} more")
            return Verdict(rule.name, "failed", "\n".join([*lines, f"Cure: {rule.cure}"]))
        if reason := self.abandoned or self._undecided.get(rule):
            return Verdict(rule.name, "skipped", reason)
        if rule in self._tested:
            return Verdict(rule.name, "passed", self._remarks.get(rule, ""))
        return Verdict(rule.name, "skipped", self._reasons.get(rule, rule.idle))


def raised(error: BaseException) -> str:
    return f"raised {type(error).__name__}: {error}{place(error)}"


def place(error: BaseException) -> str:
    """The last line of the traceback that is neither ml2core's nor Python's own."""
    ours = os.path.dirname(os.path.dirname(os.path.dirname(__file__))) + os.sep
    python = sysconfig.get_path("stdlib") + os.sep
    for frame in reversed(traceback.extract_tb(error.__traceback__)):
        file = frame.filename
        if not file.startswith((ours, "<")) and ("-packages" in file or python not in file):
            return f"\n    at {file}:{frame.lineno}, in {frame.name}"
    return ""
