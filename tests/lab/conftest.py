"""The tests of this folder run twice: in one lab with our agents, and in one with OVN."""

import contextlib

import pytest

from ml2core import config
from ml2core.lab.layout import CONTROLLER
from ml2core.server import Server, load_drivers

from .harness import Cloud, running_lab

#: In the lab with OVN the hosts have the same names, and all run OVN.
HOSTS = {"lb1": "linuxbridge", "lb2": "linuxbridge", "ovs1": "openvswitch", "ovs2": "openvswitch"}


@pytest.fixture(scope="package", params=["agents", "ovn"])
def backend(request):
    return request.param


@pytest.fixture(scope="package")
def lab(backend, tmp_path_factory):
    """DHCP servers and routers, or OVN's gateways, are on ovs1."""
    hosts = dict.fromkeys(HOSTS, "ovn") if backend == "ovn" else HOSTS
    with running_lab(tmp_path_factory.mktemp(backend).resolve(), hosts, ["ovs1"]) as running:
        yield running


@pytest.fixture
def cloud(lab):
    with contextlib.ExitStack() as cleanup:
        yield Cloud(lab, cleanup)


@pytest.fixture
def server(lab):
    """What `ml2 explain` builds, from the lab's configuration."""
    conf = config.load([f"--config-file={lab.folder(CONTROLLER) / 'server.ini'}"])
    built = Server(conf, load_drivers(conf))
    yield built
    built.database.close()


@pytest.fixture(params=["lb1", "ovs2"], ids=HOSTS.get)
def host(request):
    """A host of each datapath in turn."""
    return request.param


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    items[:] = filter(_applies, items)
    for item in items:
        if _parameters(item).get("backend") == "ovn" and not item.get_closest_marker("ovn_in_ci"):
            item.add_marker(pytest.mark.more_ovn)


def _parameters(item):
    is_ours = item.path.parent.name == "lab" and hasattr(item, "callspec")
    return item.callspec.params if is_ours else {}


def _applies(item):
    parameters = _parameters(item)
    if parameters.get("backend") == "ovn":
        # OVN's hosts are all alike, so one stands for both datapaths.
        return not item.get_closest_marker("agents_only") and parameters.get("host") != "lb1"
    return "backend" not in parameters or not item.get_closest_marker("ovn_only")
