"""One lab for all the tests of this folder."""

import contextlib

import pytest

from .harness import Cloud, running_lab

#: DHCP servers run on ovs1.
HOSTS = {"lb1": "linuxbridge", "lb2": "linuxbridge", "ovs1": "openvswitch", "ovs2": "openvswitch"}


@pytest.fixture(scope="package")
def lab(tmp_path_factory):
    with running_lab(tmp_path_factory.mktemp("lab").resolve(), HOSTS) as running:
        yield running


@pytest.fixture
def cloud(lab):
    with contextlib.ExitStack() as cleanup:
        yield Cloud(lab, cleanup)


@pytest.fixture(params=["lb1", "ovs2"], ids=HOSTS.get)
def host(request):
    """A host of each datapath in turn."""
    return request.param
