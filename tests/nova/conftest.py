"""Fixtures for the tests that are marked `nova`."""

import contextlib
import os

import pytest

from tests.processes import ServerProcess

from .metadata import MetadataAgent
from .stack import Stack, running
from .users import Admin, Vm, until

SETTINGS = """
[DEFAULT]
service_plugins = router,qos,placement
dns_domain = example.com.
api_workers = 1
agent_down_time = 600
[ml2]
mechanism_drivers = openvswitch
extension_drivers = port_security,qos,dns
project_network_types = vxlan
[ml2_type_vlan]
network_vlan_ranges = physnet1:100:199
"""


@pytest.fixture(scope="session")
def stack(tmp_path_factory):
    if folder := os.environ.get("NOVA_STACK"):
        yield Stack.kept_in(folder)
    else:
        with running(tmp_path_factory.mktemp("stack")) as started:
            yield started


@pytest.fixture(scope="session")
def network_server(stack, tmp_path_factory):
    settings = stack.server_settings + SETTINGS
    folder = tmp_path_factory.mktemp("ml2")
    with ServerProcess(folder, settings, port=stack.network_port) as server:
        yield server


@pytest.fixture(scope="session")
def admin(stack, network_server):
    """Both hosts' agents have reported, and Placement has their bandwidth."""
    admin, query = Admin(stack), "binary=neutron-openvswitch-agent"
    until(lambda: [a["resources_synced"] for a in admin.search("agent", query)], [True, True])
    return admin


@pytest.fixture(scope="session")
def member(admin):
    return admin.new_member()


@pytest.fixture(scope="session")
def external(admin):
    network = admin.network({"router:external": True}, is_default=True)
    admin.subnet(network, "203.0.113.0/24", enable_dhcp=False)
    return network


@pytest.fixture
def metadata_agent(stack, admin, tmp_path):
    with contextlib.closing(MetadataAgent(stack, tmp_path)) as agent:
        until(agent.socket.exists, True)
        yield agent


@pytest.fixture
def network(member):
    member.subnet(network := member.network())
    return member.show("network", network)


@pytest.fixture
def boot(admin, member):
    """Starts a server on Nova's `networks`. It is deleted after the test."""
    started = []

    def boot(networks, *, owner=member, wait=True, **more):
        started.append(vm := Vm(owner, admin, networks, **more))
        if wait:
            vm.settle()
        return vm

    yield boot
    for vm in started:
        vm.delete()


@pytest.fixture
def vm(boot, network):
    return boot([{"uuid": network["id"]}])
