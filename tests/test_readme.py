import os
from pathlib import Path

import pytest

from tests.pages import blocks, run_examples
from tests.processes import ML2, ROOT, ServerProcess, copy_checkout, free_port, run

README = (ROOT / "README.md").read_text()
ENVIRONMENT = {"PATH": f"{Path(ML2).parent}:{os.environ['PATH']}", "no_proxy": "127.0.0.1"}


def section(title):
    return README.split(f"\n## {title}\n")[1].split("\n## ")[0]


def test_try_it(tmp_path):
    with ServerProcess(tmp_path) as server:
        environment = ENVIRONMENT | {"OS_DEFAULT__STATE_PATH": str(tmp_path)}
        run_examples(section("Try it"), tmp_path, server.tcp_port, environment)


@pytest.mark.packets
def test_two_vms_pinging(tmp_path):
    port, lab = free_port(), tmp_path / "lab"
    own_lab = f"""ml2() {{
        if [ "$2" = up ]; then set -- "$@" --port 9696; fi
        command ml2 "$1" "$2" --dir {lab} "${{@:3}}"
    }}
    """
    try:
        run_examples(section("Two VMs pinging"), tmp_path, port, ENVIRONMENT, own_lab)
    finally:
        run(ML2, "lab", "down", "--dir", lab)


@pytest.mark.external
@pytest.mark.timeout(900)
def test_the_command_that_runs_the_server(tmp_path):
    copy_checkout(clone := tmp_path / "clone")
    port, serve = free_port(), blocks(README, "sh")[0].strip()
    ask = "curl -sf --retry 600 --retry-delay 1 --retry-connrefused 127.0.0.1:9696/v2.0/networks"
    environment = {"XDG_STATE_HOME": str(tmp_path), "OS_DEFAULT__BIND_PORT": str(port)}
    page = f'```sh\n{serve} &\n{ask}\n```\n```text\n{{"networks":[]}}\n```'
    run_examples(page, clone, port, environment | {"no_proxy": "127.0.0.1"})


def test_ci_runs_the_command_that_runs_the_tests():
    assert blocks(README, "sh")[1] in (ROOT / ".ci/run").read_text()
