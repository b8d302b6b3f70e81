"""`ml2 drivers new --kind service`"""

import os
import sys

import pytest

from ml2core.cli.main import main
from tests.kit.conftest import publish
from tests.processes import ML2, ServerProcess, run

# A hyphen, a built-in resource, a keyword, a prefix that SQLite reserves, and the longest name.
NAMES = ("load-balancer", "port", "class", "sqlite_x", "a-" * 15 + "z9")


@pytest.fixture
def environment(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in NAMES:
        assert main(["drivers", "new", name, "--kind", "service"]) == 0
    path = ":".join(publish(tmp_path / f"site-{name}", tmp_path / name) for name in NAMES)
    return os.environ | {"PYTHONPATH": path}


def test_the_package_passes_its_tests_and_the_commands_know_it(environment):
    output = run(sys.executable, "-m", "pytest", "-v", cwd=NAMES[0], env=environment)
    assert "TestLoadBalancer::test_projects_are_isolated PASSED" in output
    assert "7 passed" in run(ML2, "drivers", "test", NAMES[-1], env=environment)
    assert "Items that belong to projects" in run(ML2, "drivers", "list", env=environment)


def test_each_name_gives_a_listed_collection_that_works(environment, tmp_path, database_url):
    ini = f"service_plugins = {','.join(NAMES)}\n[database]\nconnection = {database_url}"
    server = ServerProcess(tmp_path / "state", ini)
    server.environment = environment
    with server:
        listed = [each for each in server.call("GET", "") if each["name"].endswith("_item")]
        assert len(listed) == len(NAMES)
        for each in listed:
            path = each["links"][0]["href"].removeprefix(server.url)
            for body in ({}, {"name": "a", "shared": True}):
                made = server.call("POST", path, {each["name"]: body})
            assert server.call("GET", f"{path}?name=a") == [made]


@pytest.mark.parametrize("name", ["router", "qos", "ovs", "ml2core-dhcp"])
def test_the_name_of_a_built_in_is_refused(name, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert main(["drivers", "new", name, "--kind", "service"]) == 1
    assert "is the name of a built-in driver" in capsys.readouterr().err
