"""`ml2 drivers new` and `ml2 drivers test`, and the contract classes under pytest."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from ml2core import scaffold
from ml2core.cli.main import main
from tests.kit.conftest import publish
from tests.processes import ML2, ROOT, install, run

BROKEN = """
from ml2core.api import Attribute, ExtensionDriver, parsers
from oslo_config import cfg

cfg.CONF.register_opt(cfg.BoolOpt("is_broken", default=False), "acme")

class Acme(ExtensionDriver):
    attributes = {"port": [Attribute("size", parsers.integer(), default=0)]}

    def extend_port_dict(self, session, base_model, result):
        print("noise")
        if cfg.CONF.acme.is_broken:
            result["name"] = "mine"
"""


@pytest.fixture(autouse=True)
def in_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def attempt(tmp_path):
    """Runs a command where the extension driver `acme` is installed."""
    install(tmp_path / "site", "acme", BROKEN, "[ml2core.extension_drivers]\nacme = acme:Acme")
    environment = os.environ | {"PYTHONPATH": str(tmp_path / "site")}
    return lambda *words: subprocess.run(words, capture_output=True, text=True, env=environment)


@pytest.mark.timeout(1200)
def test_a_package_of_each_kind_and_the_example_pass_their_tests(tmp_path):
    # One run of pytest serves all. The names are awkward for Python.
    names = {"mechanism": "my-switch", "type": "json", "extension": "class", "l3-extension": "gate"}
    for kind, name in names.items():
        assert main(["drivers", "new", name, "--kind", kind]) == 0
    projects = [*map(tmp_path.joinpath, names.values()), ROOT / "examples/tor"]
    path = ":".join(publish(tmp_path / f"site-{each.name}", each) for each in projects)
    options = "-c", projects[0] / "pyproject.toml", "-v", "-p", "no:cacheprovider"
    environment = os.environ | {"PYTHONPATH": path}
    output = run(sys.executable, "-m", "pytest", *options, *projects, env=environment)
    for test in (
        "TestMySwitch::test_bind_picks_offered_segment",
        "TestMySwitch::test_blocks_completed",
        "TestMySwitch::test_postcommit_bears_outage",
        "TestJson::test_exhaustion_is_reported",
        "TestClass::test_attributes_round_trip",
        "TestGate::test_hooks_bear_repeat",
        "TestContract::test_dynamic_segments_released",
        "TestContract::test_backend_matches_database",
        "TestContract::test_postcommit_bears_outage",
    ):
        assert f"{test} PASSED" in output
    assert "bind_chain_ends: the driver did not call continue_binding" in output
    assert "eventletutils" not in output


@pytest.mark.parametrize(
    ("name", "complaint"),
    [
        ("Acme Switch", "such as acme_switch."),
        *(
            (name, "is not a valid driver name")
            for name in ("", "../up", "9a", "a-", "é", "a" * 33)
        ),
        ("acme\n", "is not a valid driver name"),
        ("openvswitch", "is the name of a built-in driver"),
        ("database", "[database] is one of ml2core's ini sections"),
        ("default", "[default] is one of ml2core's ini sections"),
    ],
)
def test_an_odd_name_is_refused(name, complaint, capsys):
    assert main(["drivers", "new", name]) == 1
    assert complaint in capsys.readouterr().err
    assert not os.listdir()


@pytest.mark.parametrize("make", [Path.mkdir, Path.touch])
def test_what_exists_is_left_alone(make, capsys):
    make(Path("acme"))
    assert main(["drivers", "new", "acme"]) == 1
    assert "./acme already exists" in capsys.readouterr().err
    assert list(Path().rglob("*")) == [Path("acme")]


def test_a_full_disk_leaves_nothing_behind(monkeypatch):
    def fail(*_, **__):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(Path, "write_text", fail)
    with pytest.raises(scaffold.ScaffoldError, match="No space left"):
        scaffold.write(Path("acme"), "acme", "type")
    assert not os.listdir()


def test_drivers_test_names_the_rule_the_hook_and_the_cure(attempt):
    Path("acme.ini").write_text("[acme]\nis_broken = true")
    result = attempt(ML2, "drivers", "test", "acme", "--config-file", "acme.ini")
    assert result.returncode == 1
    for words in ("Rule extend_only_reads", "extend_port_dict changed name", "Cure: ", "1 failed"):
        assert words in result.stdout


def test_drivers_test_prints_json(attempt):
    result = attempt(ML2, "drivers", "test", "acme", "--json")
    assert result.returncode == 0
    assert {verdict["result"] for verdict in json.loads(result.stdout)} == {"passed"}


def test_drivers_test_suggests_a_name(capsys):
    assert main(["drivers", "test", "vlna"]) == 1
    assert "no driver called 'vlna' is installed. Did you mean vlan?" in capsys.readouterr().err


def test_each_contract_class_has_its_own_verdicts(attempt):
    Path("test_acme.py").write_text(
        """
from ml2core.testing import ExtensionDriverContract, MechanismDriverContract

class TestGood(ExtensionDriverContract):
    driver = "acme"

class TestBroken(TestGood):
    config = "[acme]\\nis_broken = true"

class TestMisspelt(MechanismDriverContract):
    driver = "acmee"
"""
    )
    output = attempt(sys.executable, "-m", "pytest", "-q", "-rf").stdout
    failed = [line.split()[1] for line in output.splitlines() if line.startswith("FAILED")]
    assert failed == [
        "test_acme.py::TestBroken::test_extend_only_reads",
        "test_acme.py::TestMisspelt::test_starts",
    ]
    assert "the mechanism driver 'acmee' is not installed" in output
