"""Trunks: their rules, their status, and how subports follow their parent."""

import uuid

import pytest

from ml2core.api import InUse, RequestContext, constants
from ml2core.testing import ServicePluginContract
from tests.recorder import Recorder, bind_first_segment
from tests.services.test_bindings import Bindings, client_of
from tests.statements import counting

INI = "[DEFAULT]\nservice_plugins = trunk\n"
HOST = "binding:host_id"
VLAN = {"provider:network_type": "vlan", "provider:physical_network": "physnet1"}


@pytest.fixture
def cloud(start, database_url):
    return start(INI)


def tagged(port, tag):
    return {"port_id": port["id"], "segmentation_type": "vlan", "segmentation_id": tag}


def new_trunk(api, parent, *subports, **more):
    body = {"port_id": parent["id"], "sub_ports": list(subports), **more}
    return api.request("POST", "trunks", {"trunk": body})


def add(api, trunk, *subports):
    return api.request("PUT", f"trunks/{trunk['id']}/add_subports", {"sub_ports": list(subports)})


def remove(api, trunk, *ports):
    body = {"sub_ports": [{"port_id": port["id"]} for port in ports]}
    return api.request("PUT", f"trunks/{trunk['id']}/remove_subports", body)


def simple_trunk(api):
    parent, child = api.port(), api.port()
    return new_trunk(api, parent, tagged(child, 101)).body["trunk"], parent, child


def put_on(api, port, host):
    return api.update("port", port, {HOST: host, "device_owner": "compute:a"})


def place(api, port):
    shown = api.show("port", port)
    return shown[HOST], shown["binding:vif_type"], shown["device_owner"]


class TestContract(ServicePluginContract):
    driver = "trunk"


def test_subports_come_and_go_and_the_parent_shows_them(cloud):
    trunk, parent, child = simple_trunk(cloud)
    assert (trunk, trunk["status"]) == (cloud.show("trunk", trunk), "DOWN")
    on_vlan = cloud.port(network := cloud.network(VLAN, mtu=1450))
    added = add(cloud, trunk, {"port_id": on_vlan["id"], "segmentation_type": "inherit"}).body
    inherited = tagged(on_vlan, network["provider:segmentation_id"])
    assert added["sub_ports"] == [tagged(child, 101), inherited]
    assert added == cloud.show("trunk", trunk)
    assert remove(cloud, trunk, child).body["sub_ports"] == [inherited]
    assert cloud.call("GET", f"trunks/{trunk['id']}/get_subports") == [inherited]

    cloud.update("port", on_vlan, mac_address="fa:16:3e:00:00:01")
    assert cloud.show("port", parent)["trunk_details"] == {
        "trunk_id": trunk["id"],
        "sub_ports": [inherited | {"mac_address": "fa:16:3e:00:00:01"}],
    }
    listed = cloud.search("port", "fields=trunk_details")
    assert [each["trunk_details"]["trunk_id"] for each in listed if each] == [trunk["id"]]
    for query in ("ports?trunk_details=x", "trunks?sub_ports=x"):
        assert cloud.request("GET", query).status in (200, 400)
    for port, error in ((parent, "PortInUseAsTrunkParent"), (on_vlan, "PortInUseAsSubPort")):
        assert cloud.request("DELETE", f"ports/{port['id']}").error == (409, error)
    cloud.delete("port", child)
    cloud.delete("trunk", trunk)
    assert "trunk_details" not in cloud.show("port", parent)
    assert new_trunk(cloud, on_vlan, tagged(parent, 1)).status == 201


def test_refusals_change_nothing(cloud):
    (trunk, parent, child), (_, other_parent, _) = simple_trunk(cloud), simple_trunk(cloud)
    free, used, nowhere = cloud.port(), cloud.port(device_id="vm"), {"id": str(uuid.uuid4())}
    large = cloud.port(cloud.network(VLAN))
    before = cloud.search("trunk"), cloud.search("port")
    first = tagged(cloud.show("port", free), 7)
    for subport, error in (
        (tagged(nowhere, 2), (404, "PortNotFound")),
        (tagged(parent, 2), (409, "ParentPortInUse")),
        (tagged(other_parent, 2), (409, "ParentPortInUse")),
        (tagged(child, 2), (409, "TrunkPortInUse")),
        (tagged(used, 2), (409, "PortInUse")),
        (tagged(large, 2), (409, "SubPortMtuGreaterThanTrunkPortMtu")),
    ):
        assert add(cloud, trunk, first, subport).error == error
    assert add(cloud, trunk, tagged(free, 101)).error == (409, "DuplicateSubPort")
    odd = [[tagged(free, tag)] for tag in (0, 4095, "x", None)]
    odd += [[first, tagged(used, 7)], [first, tagged(free, 8)], [{"port_id": free["id"]}], [1]]
    odd += [[first | {"segmentation_type": kind}] for kind in ("vxlan", "inherit", [])]
    for subports in odd:
        assert add(cloud, trunk, *subports).status == 400, subports
        assert new_trunk(cloud, used, *subports).status == 400, subports
    for body in (None, {}, {"sub_ports": first}, {"sub_ports": None}):
        for action in ("add_subports", "remove_subports"):
            assert cloud.request("PUT", f"trunks/{trunk['id']}/{action}", body).status == 400
    assert remove(cloud, trunk, child, free).error == (404, "SubPortNotFound")
    assert add(cloud, nowhere, first).error == (404, "TrunkNotFound")
    assert new_trunk(cloud, nowhere).error == (404, "PortNotFound")
    assert new_trunk(cloud, parent).error == (409, "ParentPortInUse")
    assert new_trunk(cloud, child).error == (409, "TrunkPortInUse")
    assert cloud.request("POST", "trunks", {"trunks": [{"port_id": free["id"]}] * 2}).status == 409
    assert (cloud.search("trunk"), cloud.search("port")) == before

    cloud.update("trunk", trunk, admin_state_up=False)
    deleted = cloud.request("DELETE", f"trunks/{trunk['id']}")
    for reply in (add(cloud, trunk, first), remove(cloud, trunk, child), deleted):
        assert reply.error == (409, "TrunkDisabled")


def test_the_status_follows_the_ports(cloud):
    def status():
        return cloud.show("trunk", trunk)["status"]

    agent = cloud.agent("h1", bridge_mappings={})
    trunk, parent, child = simple_trunk(cloud)
    put_on(cloud, parent, "h1")
    assert (status(), place(cloud, child)) == ("DOWN", ("h1", "ovs", "trunk:subport"))
    for report, port, wanted in (
        (agent.port_up, parent, "BUILD"),
        (agent.port_up, child, "ACTIVE"),
        (agent.port_down, child, "DEGRADED"),
        (agent.port_up, child, "ACTIVE"),
    ):
        report(port)
        assert status() == wanted

    add(cloud, trunk, tagged(stranded := cloud.port(cloud.network(VLAN, mtu=1400)), 102))
    assert status() == "ERROR"
    assert add(cloud, trunk, tagged(cloud.port(), 103)).error == (409, "TrunkInErrorState")
    assert remove(cloud, trunk, stranded).body["status"] == "ACTIVE"
    assert place(cloud, stranded) == ("", "unbound", "")

    put_on(cloud, parent, "")
    assert (status(), place(cloud, child)[:2]) == ("DOWN", ("", "unbound"))


def test_subports_follow_a_live_migration_and_its_target_learns_of_them_early(cloud):
    source, _ = cloud.agent("h1"), cloud.agent("h2")
    _, parent, child = simple_trunk(cloud)
    put_on(cloud, parent, "h1")
    source.port_up(child)
    before, bindings = cloud.show("port", child), Bindings(cloud, parent)
    cloud.update("port", parent, {"binding:profile": {"migrating_to": "h2"}})
    bindings.create("h2")
    assert cloud.show("port", child) == before
    [details] = client_of(cloud, "h2", True).get_devices_details_list([child["id"]])
    assert (details["incoming"], details["parent_port_id"]) == (True, parent["id"])
    bindings.activate("h2")
    assert place(cloud, child) == ("h2", "ovs", "trunk:subport")


def test_open_vswitch_names_the_bridge_and_keeps_a_bound_parent_as_it_is(cloud):
    cloud.agent("neutrons")
    cloud.agent("ours", trunks_on_integration_bridge=True)
    trunk, parent, _ = simple_trunk(cloud)
    for host, bridge in (("neutrons", f"tbr-{trunk['id']}"[:14]), ("ours", "br-int")):
        assert put_on(cloud, parent, host)["binding:vif_details"]["bridge_name"] == bridge
    assert cloud.request("DELETE", f"trunks/{trunk['id']}").error == (409, "TrunkInUse")
    for host in ("ours", "unknown"):
        assert new_trunk(cloud, cloud.port(host=host)).error == (409, "ParentPortInUse")


def test_drivers_hear_of_trunks_and_may_refuse_them(start, database_url):
    class Switch(Recorder):
        heard, refuses = [], False

        def create_trunk_postcommit(self, context):
            self.heard.append([each["segmentation_id"] for each in context.current["sub_ports"]])

        update_trunk_postcommit = create_trunk_postcommit

        def update_trunk_precommit(self, context):
            if self.refuses:
                raise InUse("no")

        def delete_trunk_postcommit(self, context):
            self.heard.append("gone")

    cloud = start(INI, a=(driver := Switch(bind_port=bind_first_segment)))
    child, other = cloud.port(), cloud.port()
    trunk = new_trunk(cloud, cloud.port(host="h1"), tagged(child, 1)).body["trunk"]
    assert place(cloud, child) == ("h1", "test", "trunk:subport")
    driver.refuses = True
    assert add(cloud, trunk, tagged(other, 2)).status == 409
    assert cloud.show("port", other) == other
    driver.refuses = False
    add(cloud, trunk, tagged(other, 2))
    cloud.delete("trunk", trunk)
    assert driver.heard == [[1], [1, 2], "gone"]
    assert place(cloud, child) == ("", "unbound", "")


def test_a_bare_metal_parents_driver_sets_the_status_of_the_subports(start, database_url):
    cloud = start(INI, a=Recorder(bind_port=bind_first_segment))
    parent, child = cloud.port(None, {"binding:vnic_type": "baremetal"}, host="node"), cloud.port()
    trunk = new_trunk(cloud, parent, tagged(child, 1)).body["trunk"]
    assert place(cloud, child) == ("", "unbound", "")
    for port in (parent, child):
        cloud.core.update_port_status(RequestContext(), port["id"], constants.PORT_STATUS_ACTIVE)
    assert cloud.show("trunk", trunk)["status"] == "ACTIVE"


def test_other_ports_cost_what_they_did(start, database_url):
    def cost(cloud):
        agent, network = cloud.agent("h1"), cloud.network()
        cloud.port(network, host="h1")
        with counting(cloud) as statements:
            agent.port_up(port := cloud.port(network, host="h1"))
            cloud.delete("port", port)
        return len(statements)

    assert cost(start(INI)) == cost(start())


def test_many_subports_cost_what_few_do(cloud):
    def cost(number):
        ports = cloud.call("POST", "ports", {"ports": [{"network_id": network["id"]}] * number})
        trunk = new_trunk(cloud, parent := cloud.port(network)).body["trunk"]
        put_on(cloud, parent, "h1")
        with counting(cloud) as statements:
            assert add(cloud, trunk, *map(tagged, ports, range(1, 99))).status == 200
            assert remove(cloud, trunk, *ports).status == 200
        return len(statements)

    cloud.agent("h1")
    network = cloud.network()
    cloud.subnet(network)
    assert cost(3) == cost(30)
