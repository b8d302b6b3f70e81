"""These tests load modules and change cards, so they run in an emulator: `tox -e kernel`."""

import socket

import pytest

from ml2core.api.commands import Commands
from tests.agent.conftest import load  # noqa: F401

MODULES = "8021q br_netfilter nf_conntrack_bridge openvswitch vport_geneve vport_gre vport_vxlan"


@pytest.fixture(scope="session", autouse=True)
def emulated_kernel():
    assert socket.gethostname() == "full-kernel", "run these tests with `tox -e kernel`"
    Commands(timeout=600).run("modprobe", "--all", *MODULES.split())


def pytest_ignore_collect(config):
    """Their base classes are marked `packets`, which must not select them."""
    return None if config.option.markexpr == "kernel" else True
