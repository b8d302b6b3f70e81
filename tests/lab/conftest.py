"""One lab for all the tests of this folder."""

import contextlib
import shutil

import pytest

from ml2core.lab.layout import Lab
from tests.processes import free_port

from .harness import Cloud, ml2_lab

#: DHCP servers run on ovs1.
HOSTS = {"lb1": "linuxbridge", "lb2": "linuxbridge", "ovs1": "openvswitch", "ovs2": "openvswitch"}


@pytest.fixture(scope="package")
def lab(tmp_path_factory):
    directory = tmp_path_factory.mktemp("lab").resolve()
    hosts = [f"--host={name}={datapath}" for name, datapath in HOSTS.items()]
    try:
        started = ml2_lab(directory, "up", "--port", free_port(), *hosts)
        assert started.returncode == 0, started.stderr
        yield Lab.load(directory)
    finally:
        # pytest keeps its last few folders, so the logs can be read after a failure.
        for log in directory.glob("machines/*/*.log"):
            shutil.copy(log, directory / f"{log.parent.name}-{log.name}")
        ml2_lab(directory, "down", check=True)


@pytest.fixture
def cloud(lab):
    with contextlib.ExitStack() as cleanup:
        yield Cloud(lab, cleanup)


@pytest.fixture(params=["lb1", "ovs2"], ids=HOSTS.get)
def host(request):
    """A host of each datapath in turn."""
    return request.param
