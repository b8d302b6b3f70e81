"""Nothing is handed out again while a driver is owed the change that freed it."""

import pytest

from ml2core.journal.backlog import Selection
from ml2drivers.type.vlan import VlanTypeDriver
from tests.recorder import Recorder

from .support import DOWN, VLAN_100, backlog, catch_up, owed


def ask_for_vlan(cloud):
    return cloud.request("POST", "networks", {"network": VLAN_100}).status


def test_a_vlan_is_held_until_the_last_driver_has_had_the_delete(start):
    a, b = Recorder(delete_network_postcommit=DOWN), Recorder(delete_network_postcommit=DOWN)
    cloud = start("[ml2_type_vlan]\nnetwork_vlan_ranges = physnet1:100:100", a=a, b=b)
    cloud.delete("network", cloud.network(VLAN_100))
    catch_up(cloud, a)
    assert ask_for_vlan(cloud) == 409
    any_vlan = {"network": {"provider:network_type": "vlan"}}
    assert cloud.request("POST", "networks", any_vlan).error == (503, "NoNetworkAvailable")
    catch_up(cloud, b)
    assert ask_for_vlan(cloud) == 201


@pytest.mark.parametrize("operation", ["update", "delete"])
def test_an_address_is_held(start, operation):
    a = Recorder(**{f"{operation}_port_postcommit": DOWN})
    cloud = start(a=a)
    cloud.subnet(network := cloud.network())
    port = cloud.port(network)
    if operation == "update":
        cloud.update("port", port, fixed_ips=[{"ip_address": "192.0.2.99"}])
    else:
        cloud.delete("port", port)
    same = {"port": {"network_id": network["id"], "fixed_ips": port["fixed_ips"]}}
    assert cloud.request("POST", "ports", same).status == 409
    assert cloud.port(network)["fixed_ips"] != port["fixed_ips"]
    catch_up(cloud, a)
    assert cloud.request("POST", "ports", same).status == 201


def test_with_no_fault_it_is_free_by_the_time_of_the_answer(start):
    cloud = start(a=Recorder())
    cloud.delete("network", cloud.network(VLAN_100))
    assert ask_for_vlan(cloud) == 201


def test_a_deferred_driver_holds_nothing(start):
    cloud = start("[journal]\ndeferred_drivers = a", a=Recorder(), b=Recorder())
    cloud.delete("network", cloud.network(VLAN_100))
    assert ask_for_vlan(cloud) == 201


def test_dropping_the_call_frees_it(start):
    cloud = start(a=Recorder(delete_network_postcommit=DOWN))
    cloud.delete("network", cloud.network(VLAN_100))
    backlog(cloud).drop(Selection(driver="a"))
    cloud.drain()
    assert ask_for_vlan(cloud) == 201


def test_a_driver_that_is_no_longer_configured_holds_nothing(start):
    before = start(gone=Recorder(delete_network_postcommit=DOWN))
    before.delete("network", before.network(VLAN_100))
    cloud = start(a=Recorder())
    cloud.drain()
    assert ask_for_vlan(cloud) == 201
    assert [call.driver for call in owed(cloud)] == ["gone"]


def test_a_segment_that_cannot_be_released_harms_no_other_call_or_segment(start):
    class Stubborn(VlanTypeDriver):
        refused = (100, 101)

        def release_segment(self, session, segment):
            if segment["segmentation_id"] in self.refused:
                raise DOWN
            super().release_segment(session, segment)

    a, vlan = Recorder(), Stubborn()
    cloud, vlan_101 = start(a=a, vlan=vlan), VLAN_100 | {"provider:segmentation_id": 101}
    for segment in (VLAN_100, vlan_101):
        cloud.delete("network", cloud.network(segment))
    vlan.refused = (100,)
    catch_up(cloud)
    assert len(a.seen("delete_network_postcommit")) == 2
    cloud.network(vlan_101)
    assert ask_for_vlan(cloud) == 409
    vlan.refused = ()
    cloud.drain()
    assert ask_for_vlan(cloud) == 201


def test_an_address_formed_from_a_mac_is_held_like_any_other(start):
    driver = Recorder(delete_port_postcommit=DOWN)
    cloud = start(a=driver)
    cloud.subnet(network := cloud.network(), "2001:db8::/64", ipv6_address_mode="slaac")
    cloud.delete("port", first := cloud.port(network))
    twin = {"network_id": network["id"], "mac_address": first["mac_address"]}
    reply = cloud.request("POST", "ports", {"port": twin})
    assert reply.error == (409, "IpAddressAlreadyAllocated")
    catch_up(cloud, driver)
    assert cloud.create("port", twin)["fixed_ips"] == first["fixed_ips"]
