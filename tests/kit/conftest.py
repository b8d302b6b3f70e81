import itertools
import shutil
import sys
import tomllib

import pytest
from oslo_config import cfg

from ml2core.config.loading import loaded
from ml2core.testing.contract import classes
from ml2core.testing.contract.bench import Bench
from ml2core.testing.contract.mechanism.scenes import usual_cases
from ml2core.testing.contract.report import Report
from tests import processes
from tests.kit.fabric import SWITCH


class Decided(BaseException):
    pass


def publish(site, project):
    """Give `site` the entry points of a package's folder, and return the PYTHONPATH for both."""
    groups = tomllib.loads((project / "pyproject.toml").read_text())["project"]["entry-points"]
    lines = [f"[{g}]\n{n} = {value}" for g, points in groups.items() for n, value in points.items()]
    processes.install(site, f"published_{project.name.replace('-', '_')}", "", "\n".join(lines))
    return f"{site}:{project / 'src'}"


@pytest.fixture
def contract_for(tmp_path, monkeypatch):
    """Installs a driver class as `acme`, and returns its contract with these attributes."""
    monkeypatch.setattr(sys, "path", [*sys.path, str(tmp_path)])

    def contract_for(driver_class, **attributes):
        base = next(c for c in classes.CONTRACTS if issubclass(driver_class, c._manager.base))
        entry = f"[{base._manager.group}]\nacme = {driver_class.__module__}:{driver_class.__name__}"
        processes.install(tmp_path, "acme", "", entry)
        described = getattr(driver_class, "contract", {}) | attributes
        return type("Contract", (base,), {"driver": "acme", **described})()

    return contract_for


@pytest.fixture
def verdicts(contract_for):
    """Examines a driver that must break no rule."""

    def verdicts(driver_class, **attributes):
        found = classes.examine(contract_for(driver_class, **attributes))
        failures = [verdict.detail for verdict in found if verdict.result == "failed"]
        assert not failures, "\n".join(failures)
        return {verdict.rule: verdict for verdict in found}

    return verdicts


@pytest.fixture
def expect_failure(contract_for, monkeypatch, sqlite_template):
    """Checks that the driver's first fault is the one in its `breaks`, and stops the kit there."""
    check, sources = Report.check, Bench._sources

    def with_schema(bench, directory, text):
        shutil.copy(sqlite_template, directory / "ml2core.db")
        return sources(bench, directory, text)

    def expect_failure(driver_class):
        if not getattr(driver_class, "migrations", None):
            monkeypatch.setattr(Bench, "_sources", with_schema)
        name, *words = driver_class.breaks
        found, parsed = [], loaded(cfg.CONF).named

        def check_and_stop(report, rule, *args):
            if not check(report, rule, *args):
                found.append((rule, report.verdict(rule)))
                raise Decided
            return True

        monkeypatch.setattr(Report, "check", check_and_stop)
        with pytest.raises(Decided):
            classes.examine(contract_for(driver_class))
        assert loaded(cfg.CONF).named == parsed, "the kit has kept cfg.CONF"
        rule, verdict = found[0]
        assert (verdict.rule, verdict.result) == (name, "failed"), verdict.detail
        for expected in (f"Rule {name}: ", *words, f"Cure: {rule.cure}"):
            assert expected in verdict.detail

    return expect_failure


def broken_drivers(namespace):
    """Parametrizes a test with each class of a module that says which rule it `breaks`."""
    found = [c for c in namespace.values() if isinstance(c, type) and "breaks" in vars(c)]
    return pytest.mark.parametrize("driver_class", found)


SERVICES = ("tour._groups", "tour._policies", "routing.play")
#: The parts of a mechanism driver's examination that a test can do without.
SCENES = (
    *(f"scenes.{name}" for name in ("oddities", "shared_host", "rollbacks", "unseen", "delay")),
    *(f"tour.{name}" for name in ("_attributes", "_other_ports", "_twin_network", "_bulks")),
    *(f"backend.{name}" for name in ("leftovers", "same_id_twice", "look_alike", "two_servers")),
    *("scenes.further_kinds", "tour.briefly", "outages.midway", "races.play", "dice.play"),
    "backend.highest_ids",
    "resync.play",
    *SERVICES,
)
#: These use a flat network, several segments or a second physical network.
_FOR_EVERY_NETWORK = {"tour.briefly", "backend.same_id_twice", "dice.play"}


@pytest.fixture
def empty_switch():
    SWITCH.reset()


@pytest.fixture
def play_only(monkeypatch):
    def play_only(*scenes):
        for name in set(SCENES) - set(scenes):
            monkeypatch.setattr(f"ml2core.testing.contract.mechanism.{name}", lambda *_: None)
        if _FOR_EVERY_NETWORK.isdisjoint(scenes):
            cases = "ml2core.testing.contract.mechanism.scenes.usual_cases"
            monkeypatch.setattr(cases, lambda stage: itertools.islice(usual_cases(stage), 2))

    return play_only
