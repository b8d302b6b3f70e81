"""The classes that drivers' authors subclass. Each rule becomes one test."""

from __future__ import annotations

import tempfile
import traceback
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, ClassVar

from ml2core.managers.extension_manager import ExtensionManager
from ml2core.managers.mechanism_manager import MechanismManager
from ml2core.managers.type_manager import TypeManager

from . import extension, l3_extension, mechanism, rules, segments
from .bench import CannotStart
from .guards import Stuck, watchdog
from .report import Report, Rule, Verdict, place, raised
from .settings import ExtensionSettings, MechanismSettings, Settings, TypeSettings


class Contract(Settings):
    _rules: ClassVar[Sequence[Rule]]

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        for rule in vars(cls).get("_rules", ()):
            setattr(cls, f"test_{rule.name}", _test_of(rule))

    def _examine(self, report: Report, directory: Path) -> None:
        raise NotImplementedError


def examine(contract: Contract) -> list[Verdict]:
    """Run every scenario once, and check all the rules in each."""
    report = Report()
    with tempfile.TemporaryDirectory(prefix="ml2-contract-") as directory:
        try:
            with watchdog(lambda: report.progress, contract.timeout):
                contract._examine(report, Path(directory))
        except CannotStart:
            report.abandoned = f"the driver breaks the rule {rules.STARTS.name}"
        except Stuck as stuck:
            called = [frame.name for frame in traceback.extract_tb(stuck.__traceback__)]
            where = [
                name for name in called if name[0] != "_" and hasattr(contract._manager.base, name)
            ]
            what = f"has not returned after {contract.timeout} s{place(stuck)}"
            if not report.is_closed(rules.RETURNS):
                report.fault(rules.RETURNS, where[-1] if where else "The driver", what)
            report.abandoned = f"the driver breaks the rule {rules.RETURNS.name}"
        except Exception as error:
            # Such as from a property of the driver, or from the class's own `read_backend`.
            report.fault(rules.RETURNS, "The examination", raised(error))
            report.abandoned = f"the examination raised {type(error).__name__}"
    report.check(rules.RETURNS, True)
    return [report.verdict(rule) for rule in contract._rules]


def _test_of(rule: Rule) -> Callable[[Contract, Any], None]:
    def test(self: Contract, request: Any) -> None:
        import pytest

        if not self.driver or not isinstance(self.driver, str):
            pytest.fail("Set `driver` to the driver's entry-point name.", pytrace=False)
        # The tests of one class, and of one value of its parameters, share an examination.
        examined = vars(request.node.parent).setdefault("_ml2_verdicts", {})
        key = request.node.name.partition("[")[2]
        if key not in examined:
            examined[key] = {verdict.rule: verdict for verdict in examine(self)}
        verdict = examined[key][rule.name]
        if verdict.result == "failed":
            pytest.fail(verdict.detail, pytrace=False)
        if verdict.result == "skipped":
            pytest.skip(f"{rule.name}: {verdict.detail}")
        if verdict.detail:
            print(f"{rule.name}: {verdict.detail}")

    test.__name__, test.__doc__ = f"test_{rule.name}", rule.says
    return test


class MechanismDriverContract(MechanismSettings, Contract):
    """The contract tests of a mechanism driver.

    Subclass it and set `driver`. The other members let the kit test more of the driver.
    """

    _manager = MechanismManager
    _rules = rules.MECHANISM_RULES

    def _examine(self, report: Report, directory: Path) -> None:
        mechanism.examine(self, report, directory)


class TypeDriverContract(TypeSettings, Contract):
    """The contract tests of a type driver.

    Subclass it and set `driver`. The other members let the kit test more of the driver.
    """

    _manager = TypeManager
    _rules = rules.TYPE_RULES

    def _examine(self, report: Report, directory: Path) -> None:
        segments.examine(self, report, directory)


class ExtensionDriverContract(ExtensionSettings, Contract):
    """The contract tests of an extension driver.

    Subclass it and set `driver`. The other members let the kit test more of the driver.
    """

    _manager = ExtensionManager
    _rules = rules.EXTENSION_RULES

    def _examine(self, report: Report, directory: Path) -> None:
        extension.examine(self, report, directory)


class L3AgentExtensionContract(Contract):
    """The contract tests of an L3 agent extension.

    Subclass it and set `driver`. As root the router has a real namespace; otherwise no program is
    run.
    """

    _manager = l3_extension.Installed
    _rules = rules.L3_EXTENSION_RULES

    def _examine(self, report: Report, directory: Path) -> None:
        l3_extension.examine(self, report, directory)


CONTRACTS = (
    MechanismDriverContract,
    TypeDriverContract,
    ExtensionDriverContract,
    L3AgentExtensionContract,
)
