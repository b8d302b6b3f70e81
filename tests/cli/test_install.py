"""ml2core as a user installs it, outside the checkout."""

import sys

import pytest

from tests.processes import ServerProcess, copy_checkout, run

pytestmark = [pytest.mark.external, pytest.mark.timeout(900)]


def test_a_wheel_and_a_git_url_each_give_a_server_that_needs_no_configuration(tmp_path):
    source, venv = tmp_path / "source", tmp_path / "venv"
    copy_checkout(source)
    who = ("-c", "user.name=test", "-c", "user.email=test@example.com")
    for command in (["init"], ["add", "."], ["commit", "-m", "All"]):
        run("git", *who, *command, cwd=source)
    run(sys.executable, "-m", "venv", venv)
    pip = venv / "bin/pip"
    run(pip, "wheel", "--no-deps", "--wheel-dir", tmp_path, source)

    for package in (*tmp_path.glob("ml2core-*.whl"), f"git+file://{source}"):
        run(pip, "install", package)
        (site,) = venv.glob("lib/*/site-packages")
        assert {"drivers", "migrations", "tests", "neutron_lib"}.isdisjoint(
            p.name for p in site.iterdir()
        )
        assert (site / "ml2core/py.typed").exists()
        with ServerProcess(tmp_path / "state", command=venv / "bin/ml2") as server:
            assert server.port()["fixed_ips"]
        run(pip, "uninstall", "--yes", "ml2core")
