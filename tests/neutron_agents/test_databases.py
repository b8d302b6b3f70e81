"""The tests whose SQL is not the engine's, on the other databases."""

import pytest

from . import test_dhcp, test_guard, test_l2, test_l3

pytestmark = pytest.mark.databases


@pytest.fixture(params=["mariadb", "postgresql"])
def database(request):
    server = request.getfixturevalue(request.param)
    server.reset()
    return server


def test_the_guard(start, cloud, caplog):
    test_guard.test_no_agent_is_told_to_tear_down(start, cloud, caplog, "neutron-", "l3", "routers")


def test_a_routers_status(cloud, caplog):
    test_l3.test_an_agent_that_needs_dvr_is_named(cloud, test_l3.Site(cloud), caplog, "dvr")


def test_a_taps_firewall(cloud, network):
    test_l2.test_the_firewall_of_a_device(cloud, network, "linuxbridge")


def test_a_move_of_dhcp(cloud):
    agent = test_dhcp.Agent(cloud, "dhcp", test_dhcp.HOST).start()
    test_dhcp.test_a_network_that_moves_keeps_its_address(cloud, agent)
