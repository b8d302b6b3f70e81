"""The classes that drivers' authors subclass. Each rule becomes one test."""

from __future__ import annotations

import tempfile
import traceback
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar

from ml2core.api import Segment
from ml2core.managers.extension_manager import ExtensionManager
from ml2core.managers.loading import DriverManager
from ml2core.managers.mechanism_manager import MechanismManager
from ml2core.managers.type_manager import TypeManager

from ..cloud import Cloud
from . import extension, l3_extension, mechanism, rules, segments
from .bench import CannotStart
from .guards import Stuck, watchdog
from .report import Report, Rule, Verdict, place, raised


class Contract:
    #: The driver's entry-point name.
    driver: str = ""
    #: Ini text. A fixture of the class may set it, say to a simulator's address.
    config: str = ""
    #: Seconds for which one call may run before the driver counts as stuck.
    timeout: float = 20

    _manager: ClassVar[type[DriverManager[Any]]]
    _rules: ClassVar[Sequence[Rule]]
    #: `--config-file=` and `--config-dir=` arguments, which are read before `config`.
    _sources: Sequence[str] = ()

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        for rule in vars(cls).get("_rules", ()):
            setattr(cls, f"test_{rule.name}", _test_of(rule))

    def _examine(self, report: Report, directory: Path) -> None:
        raise NotImplementedError


def examine(contract: Contract) -> list[Verdict]:
    """One examination decides all the rules, so each is watched in every scene."""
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

    test.__name__, test.__doc__ = f"test_{rule.name}", rule.says
    return test


class MechanismDriverContract(Contract):
    """Set `driver`. The rest lets the kit reach more of it."""

    #: Two hosts on which the driver binds ports.
    hosts: Sequence[str] = ("host-1", "host-2")
    #: The attributes of ports that the driver must bind, if an ordinary one is not its kind.
    ports: Sequence[Mapping[str, Any]] = ()
    #: The attributes of networks to try, beside one of each built-in type.
    networks: Sequence[Mapping[str, Any]] = ()
    #: What the hosts' agents report in their `configurations`, beside the usual.
    agent: Mapping[str, Any] = {}
    #: Seconds in which the driver's own threads catch up. Unset, their delay fails no rule.
    patience: float | None = None
    #: Chooses the random operations.
    seed: int = 0

    _manager = MechanismManager
    _rules = rules.MECHANISM_RULES

    def read_backend(self) -> object:
        """Override this to return the backend's state, as a value that `==` can compare."""
        return None

    def expected_backend(self, cloud: Cloud) -> object:
        """Override this too, to return what `read_backend` should, going by the API."""
        return None

    def _examine(self, report: Report, directory: Path) -> None:
        mechanism.examine(self, report, directory)


class TypeDriverContract(Contract):
    """Set `driver`. The rest lets the kit reach more of it."""

    #: Segments that the driver accepts, if it allocates none by itself.
    segments: Sequence[Segment] = ()
    #: Segments that it must refuse.
    bad_segments: Sequence[Segment] = ()

    _manager = TypeManager
    _rules = rules.TYPE_RULES

    def _examine(self, report: Report, directory: Path) -> None:
        segments.examine(self, report, directory)


class ExtensionDriverContract(Contract):
    """Set `driver`. The rest lets the kit reach more of it."""

    #: Two or more good values by attribute, where the kit cannot guess them.
    values: Mapping[str, Sequence[Any]] = {}
    #: Values that the driver must refuse, by attribute.
    bad_values: Mapping[str, Sequence[Any]] = {}

    _manager = ExtensionManager
    _rules = rules.EXTENSION_RULES

    def _examine(self, report: Report, directory: Path) -> None:
        extension.examine(self, report, directory)


class L3AgentExtensionContract(Contract):
    """Set `driver`. As root the router has a real namespace; otherwise no program is run."""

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
