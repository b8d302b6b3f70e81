"""Several bindings of a port: the routes, the drivers' hooks, and what agents are told."""

import queue

import pytest

from ml2core.api import InUse, Recipient, RequestContext, ServicePlugin
from ml2core.rpc import PluginClient, topics
from tests.plugin.test_binding import RACK, rack_driver, why
from tests.recorder import Recorder, bind_first_segment

HOST = "binding:host_id"


class Bindings:
    def __init__(self, api, port):
        self.api, self.path = api, f"ports/{port['id']}/bindings"

    def create(self, host, **more):
        return self.api.request("POST", self.path, {"binding": {"host": host, **more}})

    def update(self, at, **changes):
        return self.api.request("PUT", f"{self.path}/{at}", {"binding": changes})

    def activate(self, host):
        return self.api.request("PUT", f"{self.path}/{host}/activate")

    def delete(self, host):
        return self.api.request("DELETE", f"{self.path}/{host}")

    def states(self):
        return {b["host"]: (b["status"], b["vif_type"]) for b in self.api.call("GET", self.path)}


class Listening(ServicePlugin, Recipient):
    name = "listening"

    def __init__(self):
        self.devices = []

    def get_recipients(self):
        return [self]

    def wants(self, change):
        return change.kind == "port_device"

    def deliver(self, changes):
        self.devices += [(each.current["id"], each.current["host"]) for each in changes]


def client_of(cloud, host, incoming):
    client = PluginClient(cloud.core.bus, host)
    if incoming:
        client.wire_incoming_ports()
    return client


def on_two_hosts(cloud):
    agents = cloud.agent("h1"), cloud.agent("h2")
    agents[0].port_up(port := cloud.port(host="h1"))
    return port, Bindings(cloud, port)


def test_a_move_and_the_way_back(cloud):
    port, bindings = on_two_hosts(cloud)
    created = bindings.create("h2", profile={"a": 1})
    assert (created.status, created.body["binding"]["status"]) == (201, "INACTIVE")
    assert cloud.request("GET", f"{bindings.path}/h2").body == created.body
    assert cloud.call("GET", f"{bindings.path}?status=INACTIVE&fields=host") == [{"host": "h2"}]
    assert (cloud.show("port", port)[HOST], cloud.show("port", port)["status"]) == ("h1", "ACTIVE")
    assert "inactive binding on host h2, with vxlan" in why(cloud, port)

    assert bindings.activate("h2").body == created.body["binding"] | {"status": "ACTIVE"}
    moved = cloud.show("port", port)
    assert (moved[HOST], moved["status"], moved["binding:profile"]) == ("h2", "DOWN", {"a": 1})
    assert "waits for provisioning by: L2" in why(cloud, port)
    assert bindings.states() == {"h2": ("ACTIVE", "ovs"), "h1": ("INACTIVE", "unbound")}

    assert bindings.activate("h1").body["vif_type"] == "ovs"
    assert bindings.delete("h2").status == 204
    assert bindings.states() == {"h1": ("ACTIVE", "ovs")}


def test_refusals_change_nothing(cloud):
    port, bindings = on_two_hosts(cloud)
    before = cloud.show("port", port)
    assert bindings.create("h1").error == (409, "PortBindingAlreadyExists")
    assert bindings.activate("h1").error == (409, "PortBindingAlreadyActive")
    failed = bindings.create("h9")
    assert failed.error == (500, "PortBindingError") and "h9 has no Open vSwitch" in failed.message
    assert bindings.update("h1", vnic_type="baremetal").error == (500, "PortBindingError")
    shown = cloud.request("GET", f"{bindings.path}/h9")
    for reply in (bindings.activate("h9"), bindings.delete("h9"), bindings.update("h9"), shown):
        assert reply.error == (404, "PortBindingNotFound")
    odd = [None, [], {"binding": {}}, {"binding": {"host": ""}}, {"binding": {"host": 1}}]
    odd += [{"binding": {"host": "h2", key: "x"}} for key in ("status", "profile", "vnic_type")]
    assert {cloud.request("POST", bindings.path, body).status for body in odd} == {400}
    assert bindings.update("h1", host="h2").status == 400
    assert bindings.update("h1").status == 200
    assert cloud.show("port", port) == before

    assert Bindings(cloud, cloud.port()).create("h2").error == (400, "BadRequest")
    cloud.delete("port", port)
    for reply in (
        bindings.create("h2"),
        bindings.delete("h1"),
        cloud.request("GET", bindings.path),
    ):
        assert reply.error == (404, "PortNotFound")


def test_a_port_whose_active_binding_was_deleted_takes_the_next_as_active(cloud):
    port, bindings = on_two_hosts(cloud)
    bindings.delete("h1")
    assert (bindings.states(), cloud.show("port", port)["status"]) == ({}, "DOWN")
    assert bindings.create("h2").body["binding"]["status"] == "ACTIVE"
    assert bindings.update("h2", profile={"a": 1}).status == 200
    assert cloud.show("port", port)["binding:profile"] == {"a": 1}
    assert bindings.states() == {"h2": ("ACTIVE", "ovs")}


def test_a_port_that_is_put_on_the_host_of_an_inactive_binding_has_one_there(cloud):
    port, bindings = on_two_hosts(cloud)
    bindings.create("h2")
    cloud.update("port", port, {HOST: "h2"})
    assert bindings.states() == {"h2": ("ACTIVE", "ovs")}


def test_drivers_hear_of_an_activation_as_of_any_move_and_may_refuse_it(start):
    cloud = start(a=(driver := Recorder(bind_port=bind_first_segment)))
    bindings = Bindings(cloud, cloud.port(host="h1"))
    driver.calls.clear()
    bindings.create("h2")
    assert [(hook, c.host) for hook, c in driver.calls] == [("bind_port", "h2")]

    driver.on["update_port_precommit"] = InUse("no")
    assert bindings.activate("h2").status == 409
    assert bindings.states() == {"h1": ("ACTIVE", "test"), "h2": ("INACTIVE", "test")}

    del driver.on["update_port_precommit"]
    bindings.activate("h2")
    assert [
        (c.original_host, c.original_vif_type, c.host, c.vif_type)
        for c in driver.seen("update_port_postcommit")
    ] == [("h1", "test", "h1", "unbound"), ("h1", "unbound", "h2", "test")]
    bindings.delete("h1")
    assert len(driver.seen("update_port_postcommit")) == 2


def test_a_call_that_is_overtaken_while_drivers_bind_is_answered_as_the_later(start):
    def overtaken_by(other):
        def bind(context):
            driver.on["bind_port"] = bind_first_segment
            other()
            bind_first_segment(context)

        driver.on["bind_port"] = bind

    cloud = start(a=(driver := Recorder(bind_port=bind_first_segment)))
    bindings = Bindings(cloud, port := cloud.port(host="h1"))
    overtaken_by(lambda: bindings.create("h2"))
    assert bindings.create("h2").error == (409, "PortBindingAlreadyExists")
    overtaken_by(lambda: bindings.delete("h2"))
    assert bindings.update("h2", profile={"a": 1}).error == (404, "PortBindingNotFound")
    overtaken_by(lambda: cloud.update("port", port, fixed_ips=[]))
    assert bindings.create("h3").status == 201
    assert driver.seen("bind_port")[-1].current["fixed_ips"] == []
    overtaken_by(lambda: cloud.delete("port", port))
    assert bindings.create("h4").error == (404, "PortNotFound")


@pytest.mark.parametrize("end", ["binding deleted", "port deleted", "activated"])
def test_an_inactive_binding_keeps_its_dynamic_segment_as_long_as_it_lasts(start, end):
    def dynamic():
        cloud.drain()
        return cloud.core.get_network_segments(RequestContext(), port["network_id"], True)

    cloud = start(RACK, rack=rack_driver())
    for host in ("h1", "h2"):
        cloud.agent(host, bridge_mappings={"rack1": "br"})
    port = cloud.port(device_owner="compute:a")
    bindings = Bindings(cloud, port)
    assert bindings.create("h9").status == 500
    assert not dynamic()

    neighbour = cloud.port({"id": port["network_id"]}, host="h1")
    assert bindings.create("h2").body["binding"]["status"] == "INACTIVE"
    cloud.delete("port", neighbour)
    [segment] = dynamic()
    if end == "binding deleted":
        bindings.delete("h2")
    else:
        if end == "activated":
            assert bindings.activate("h2").status == 200
            assert dynamic() == [segment]
        cloud.delete("port", port)
    assert not dynamic()


def test_only_an_agent_that_asks_for_incoming_ports_gets_them(cloud):
    port, bindings = on_two_hosts(cloud)

    def details(incoming=False):
        return client_of(cloud, "h2", incoming).get_devices_details_list([port["id"]])[0]

    assert details(incoming=True)["no_active_binding"]
    cloud.update("port", port, {"binding:profile": {"migrating_to": "h2"}})
    assert (details(incoming=True)["host"], details(incoming=True)["incoming"]) == ("h2", True)
    cloud.update("port", port, {"binding:profile": {}})
    bindings.create("h2", profile={"a": 1})
    assert details(incoming=True)["profile"] == {"a": 1}
    assert details()["no_active_binding"]


@pytest.mark.parametrize(
    ("incoming", "unplugged", "status"),
    [(True, False, "ACTIVE"), (True, True, "DOWN"), (False, False, "DOWN")],
)
def test_a_port_that_its_target_has_wired_is_active_at_once(start, incoming, unplugged, status):
    cloud = start("[DEFAULT]\nservice_plugins = listening", listening=(heard := Listening()))
    port, bindings = on_two_hosts(cloud)
    bindings.create("h2")
    before, target = cloud.show("port", port), client_of(cloud, "h2", incoming)
    target.update_device_list([port["id"]], [port["id"]] * unplugged)
    cloud.drain()
    assert (heard.devices, cloud.show("port", port)) == ([(port["id"], "h2")], before)
    bindings.activate("h2")
    assert cloud.show("port", port)["status"] == status


def test_what_agents_are_told(cloud):
    told = queue.SimpleQueue()

    def binding_activate(context, **arguments):
        told.put(arguments)

    def binding_deactivate(context, **arguments):
        told.put(arguments)

    def port_update(context, **_):
        told.put("update")

    def port_delete(context, **_):
        told.put("delete")

    def next_after(reply):
        cloud.drain()
        return told.get(timeout=30)

    port, bindings = on_two_hosts(cloud)
    cloud.agent("h3")
    for topic, method in ((topics.PORT_UPDATE, port_update), (topics.PORT_DELETE, port_delete)):
        cloud.core.bus.listen(topic, [method], version="1.4", host="h3")
    cloud.core.bus.listen(topics.BINDING_ACTIVATE, [binding_activate], version="1.5")
    cloud.core.bus.listen(topics.BINDING_DEACTIVATE, [binding_deactivate], version="1.5")
    bindings.create("h2")
    casts = [next_after(bindings.activate("h2")), next_after(None)]
    assert sorted(casts, key=len) == [
        {"port_id": port["id"], "host": "h2"},
        {"port_id": port["id"], "host": "h1", "network_id": port["network_id"]},
    ]
    assert next_after(bindings.create("h3")) == "update"
    assert next_after(cloud.update("port", port, name="new")) == "update"
    assert next_after(cloud.delete("port", port)) == "delete"
