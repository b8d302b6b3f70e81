"""A driver's author at work, in a virtual environment outside the checkout."""

import os
import sys

import pytest

from tests.pages import run_examples
from tests.processes import ROOT, ServerProcess, copy_checkout, free_port, run

pytestmark = [pytest.mark.external, pytest.mark.timeout(900), pytest.mark.xdist_group("author")]


@pytest.fixture(scope="module")
def venv(tmp_path_factory):
    folder = tmp_path_factory.mktemp("author")
    copy_checkout(folder / "source")
    run(sys.executable, "-m", "venv", folder / "venv")
    run(folder / "venv/bin/pip", "install", f"{folder / 'source'}[testing]")
    return folder / "venv"


def test_the_tutorial(venv, tmp_path):
    page = (ROOT / "docs/start/tutorial.md").read_text()
    port = str(free_port())
    environment = {"PATH": f"{venv}/bin:{os.defpath}"}
    assert "Collecting ml2core" not in run_examples(page, tmp_path, port, environment)


def test_the_guide_to_a_controllers_driver(venv, tmp_path):
    page = (ROOT / "docs/how-to/controller-driver.md").read_text().replace("8181", str(free_port()))
    run_examples(page, tmp_path, free_port(), {"PATH": f"{venv}/bin:{os.defpath}"})


def test_a_type_and_an_extension_driver_reach_a_running_server(venv, tmp_path):
    for name, kind in (("fabric", "type"), ("tiers", "extension")):
        run(venv / "bin/ml2", "drivers", "new", name, "--kind", kind, cwd=tmp_path)
    assert "Collecting" not in run(venv / "bin/pip", "install", "./fabric", "./tiers", cwd=tmp_path)
    for name in ("fabric", "tiers"):
        assert " passed" in run(venv / "bin/pytest", cwd=tmp_path / name)
        assert list(venv.glob(f"lib/*/site-packages/ml2_{name}/py.typed"))
    ini = "[ml2]\ntype_drivers = vxlan,fabric\nextension_drivers = port_security,tiers"
    with ServerProcess(tmp_path / "state", ini, command=venv / "bin/ml2") as server:
        network = server.network({"provider:network_type": "fabric", "tiers:tier": "gold"})
        assert network["provider:segmentation_id"] == 1
        assert server.port(network)["tiers:tier"] == "gold"


def test_db_upgrade_adds_the_table_of_the_example(venv, tmp_path):
    run(venv / "bin/pip", "install", venv.parent / "source/examples/tor")
    with ServerProcess(tmp_path, command=venv / "bin/ml2"):
        pass
    server = ServerProcess(tmp_path, "[ml2]\nmechanism_drivers = tor", command=venv / "bin/ml2")
    assert "the schema of tor" in server.ml2("db", "check").stderr
    assert server.ml2("db", "upgrade").returncode == 0
    assert server.ml2("db", "check").returncode == 0
