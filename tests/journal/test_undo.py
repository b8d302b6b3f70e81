"""A create that a driver fails while the client waits."""

import pytest

from ml2core.api import Conflict
from tests.recorder import Recorder

from .support import DOWN, VLAN_100, Crash, catch_up, names, owed, states


@pytest.mark.parametrize(
    ("raised", "error"),
    [(DOWN, (500, "MechanismDriverError")), (Conflict("no"), (409, "Conflict"))],
)
def test_it_is_undone_and_every_driver_gets_the_delete(start, raised, error):
    a, b, c, late = Recorder(), Recorder(create_network_postcommit=raised), Recorder(), Recorder()
    cloud = start("[journal]\ndeferred_drivers = late", a=a, b=b, c=c, late=late)
    assert cloud.request("POST", "networks", {"network": VLAN_100}).error == error
    assert cloud.search("network") == []
    catch_up(cloud, b)
    assert a.hooks("postcommit") == ["create_network_postcommit", "delete_network_postcommit"]
    for driver in (b, c, late):
        assert driver.hooks("postcommit") == ["delete_network_postcommit"]
    cloud.network(VLAN_100)


def test_a_bulk_is_undone_whole(start):
    def fail_the_second(context):
        if context.current["name"] == "2":
            raise DOWN

    a = Recorder(create_port_postcommit=fail_the_second)
    cloud = start(a=a)
    cloud.subnet(network := cloud.network())
    ports = [{"network_id": network["id"], "name": name} for name in "123"]
    assert cloud.request("POST", "ports", {"ports": ports}).status == 500
    assert cloud.search("port") == []
    assert names(a, "create_port_postcommit") == ["1"]
    assert sorted(names(a, "delete_port_postcommit")) == ["1", "2", "3"]
    cloud.drain()
    assert owed(cloud) == []


def test_if_the_undo_is_refused_the_create_stands_and_is_retried(start):
    def fail_after_a_port_came(context):
        cloud.port(context.current)
        raise DOWN

    a = Recorder(create_network_postcommit=fail_after_a_port_came)
    cloud = start(a=a)
    network = cloud.network()
    assert cloud.search("network") == [network]
    catch_up(cloud, a)
    assert a.hooks("postcommit") == ["create_network_postcommit", "create_port_postcommit"]


def test_a_create_that_is_delivered_late_is_retried(start):
    a = Recorder(create_network_postcommit=Crash())
    cloud = start(a=a)
    with pytest.raises(Crash):
        cloud.network()
    a.on["create_network_postcommit"] = DOWN
    catch_up(cloud)
    assert len(cloud.search("network")) == 1
    assert states(cloud) == [("a", "create_network", "retrying")]


def test_the_delete_of_an_undo_is_retried_and_holds_the_segment(start):
    a = Recorder(create_network_postcommit=DOWN, delete_network_postcommit=DOWN)
    cloud = start(a=a)
    assert cloud.request("POST", "networks", {"network": VLAN_100}).status == 500
    assert cloud.request("POST", "networks", {"network": VLAN_100}).status == 409
    catch_up(cloud, a)
    assert a.hooks("postcommit") == ["delete_network_postcommit"]
    cloud.network(VLAN_100)
