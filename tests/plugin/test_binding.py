import threading

import pytest
import sqlalchemy as sa
from oslo_db.exception import DBDeadlock

from ml2core.api import InUse, InvalidInput, RequestContext, constants
from ml2core.journal import places
from ml2core.plugin.binding.explain import explain
from tests.recorder import Recorder, bind_first_segment

HOST = "binding:host_id"
RACK = """
    [ml2]
    mechanism_drivers = rack,openvswitch
    [ml2_type_vlan]
    network_vlan_ranges = rack1:100:100
"""
ON_RACK = {"network_type": "vlan", "physical_network": "rack1"}


def why(cloud, port):
    return "\n".join(explain(cloud._server.engine, port["id"]).lines)


def rack_driver():
    """Binds VXLAN, offers a VLAN of the rack below it, and frees that with its last port."""

    def bind(context):
        for segment in context.segments_to_bind:
            if segment["network_type"] == "vxlan":
                context.continue_binding(segment["id"], [context.allocate_dynamic_segment(ON_RACK)])

    def release(context, segment):
        if segment and not driver.core.get_ports_on_segment(context.plugin_context, segment):
            context.release_dynamic_segment(segment["id"])

    driver = Recorder(
        bind_port=bind,
        update_port_postcommit=lambda c: release(c, c.original_bottom_bound_segment),
        delete_port_postcommit=lambda c: release(c, c.bottom_bound_segment),
    )
    return driver


def test_the_hooks_of_a_binding_a_move_and_a_delete(start):
    cloud = start(a=(driver := Recorder(bind_port=bind_first_segment)))
    cloud.subnet(network := cloud.network())
    driver.calls.clear()
    port = cloud.port(network, host="h1")
    cloud.update("port", port, {HOST: "h2"})
    cloud.delete("port", port)

    assert port["binding:vif_details"] == {"bound_drivers": {"0": "a"}}
    assert [(hook, c.host, c.vif_type, c.original_vif_type) for hook, c in driver.calls] == [
        ("create_port_precommit", "h1", "unbound", None),
        ("create_port_postcommit", "h1", "unbound", None),
        ("bind_port", "h1", "unbound", None),
        ("update_port_precommit", "h1", "test", "unbound"),
        ("update_port_postcommit", "h1", "test", "unbound"),
        ("update_port_precommit", "h2", "unbound", "test"),
        ("update_port_postcommit", "h2", "unbound", "test"),
        ("bind_port", "h2", "unbound", None),
        ("update_port_precommit", "h2", "test", "unbound"),
        ("update_port_postcommit", "h2", "test", "unbound"),
        ("delete_port_precommit", "h2", "test", None),
        ("delete_port_postcommit", "h2", "test", None),
    ]
    unplug = driver.seen("update_port_postcommit")[1]
    assert (unplug.original_host, unplug.binding_levels) == ("h1", None)
    assert unplug.original_top_bound_segment == unplug.network.network_segments[0]


def test_each_drivers_reason_is_kept(start):
    drivers = {"broken": Recorder(bind_port=OSError("no route")), "mute": Recorder()}
    cloud = start("[ml2]\nmechanism_drivers = broken,mute,ovs,linuxbridge", **drivers)
    cloud.heartbeat("h1")
    network = cloud.network(
        {"provider:network_type": "vlan", "provider:physical_network": "physnet2"}
    )
    port = cloud.port(network, host="h1")

    assert port["binding:vif_type"] == "binding_failed"
    assert why(cloud, port).splitlines()[2:6] == [
        "  broken declined: bind_port raised OSError: no route",
        "  mute declined: it gave no reason",
        "  openvswitch declined: host h1 has no bridge mapping for physnet2; it has physnet1",
        "  linuxbridge declined: host h1 has no Linux bridge agent",
    ]
    cloud.heartbeat("h1", bridge_mappings={"physnet2": "br-2"})
    assert cloud.show("port", port)["binding:vif_type"] == "ovs"


def test_a_failed_port_is_bound_when_its_agent_revives(cloud):
    cloud.heartbeat("h1")
    agents = cloud._server.plugin.agents
    agents.down_seconds = -1
    port = cloud.port(host="h1")
    assert "Open vSwitch agent on host h1 is dead" in why(cloud, port)

    def revive(write, changes):
        agents.down_seconds = 75

    cloud._server.plugin.agents.changed = revive
    assert cloud.heartbeat("h1") == "revived"
    assert cloud.show("port", port)["binding:vif_type"] == "ovs"


def test_failing_again_is_no_change(start):
    cloud = start(a=(driver := Recorder()))
    port = cloud.port(host="h1")
    driver.calls.clear()
    assert cloud.update("port", port, {HOST: "h1"}) == port
    assert driver.hooks() == ["bind_port"]


@pytest.mark.parametrize(
    ("bind", "reason"),
    [
        (lambda c: c.set_binding("other", "test", {}), "was not offered"),
        (
            lambda c: c.set_binding(
                c.allocate_dynamic_segment({"network_type": "vxlan"})["id"], "test", {}
            ),
            "was not offered",
        ),
        (
            lambda c: c.continue_binding(c.segments_to_bind[0]["id"], [{"id": "x"}]),
            "not one of the network's",
        ),
        (lambda c: c.continue_binding(c.segments_to_bind[0]["id"], []), "at least one segment"),
        (
            lambda c: c.continue_binding(c.segments_to_bind[0]["id"], c.segments_to_bind),
            "already bound a segment on offer",
        ),
        (lambda c: c.set_binding(c.segments_to_bind[0]["id"], "unbound", {}), "real VIF type"),
        (lambda c: c.set_binding(c.segments_to_bind[0]["id"], "test", {"a": "x" * 5000}), "4095"),
        (lambda c: [bind_first_segment(c), bind_first_segment(c)], "only once"),
    ],
)
def test_a_driver_that_breaks_the_rules_does_not_bind(start, bind, reason):
    cloud = start(a=Recorder(bind_port=bind))
    port = cloud.port(host="h1")
    assert port["binding:vif_type"] == "binding_failed"
    assert reason in why(cloud, port)


def test_a_chain_ends_after_ten_levels(start):
    def deeper(context):
        wanted = {
            "network_type": "vxlan",
            "segmentation_id": 500 + len(context.binding_levels or ()),
        }
        offered = context.segments_to_bind[0]["id"]
        context.continue_binding(offered, [context.allocate_dynamic_segment(wanted)])

    cloud = start(a=(driver := Recorder(bind_port=deeper)))
    assert "more than 10 levels" in why(cloud, cloud.port(host="h1"))
    assert len(driver.seen("bind_port")) == 10


def test_a_port_without_an_address_is_offered_only_to_l2_drivers(start):
    driver = Recorder(bind_port=bind_first_segment)
    driver.connectivity = "legacy"
    cloud = start(a=driver)
    assert "has no IP address" in why(cloud, cloud.port(cloud.network(), host="h1"))
    assert cloud.port(host="h1")["binding:vif_type"] == "test"


def test_a_dead_end_below_lets_the_next_driver_bind_above(start):
    cloud = start(RACK, rack=rack_driver())
    cloud.heartbeat("h1")
    assert cloud.port(host="h1")["binding:vif_details"]["bound_drivers"] == {"0": "openvswitch"}


def test_ports_that_bind_at_once_share_one_dynamic_segment(start):
    driver = rack_driver()
    bind, both = driver.on["bind_port"], threading.Barrier(2, timeout=30)
    driver.on["bind_port"] = lambda c: (c.binding_levels or both.wait(), bind(c))
    cloud = start(RACK, rack=driver)
    cloud.heartbeat("h1", bridge_mappings={"rack1": "br-rack"})
    network = cloud.network()
    threads = [
        threading.Thread(target=cloud.port, args=[network], kwargs={"host": "h1"}) for _ in "ab"
    ]
    for step in (threading.Thread.start, threading.Thread.join):
        for thread in threads:
            step(thread)

    levels = [port["binding:vif_details"]["bound_drivers"] for port in cloud.search("port")]
    assert levels == [{"0": "rack", "1": "openvswitch"}] * 2
    assert len(cloud.core.get_network_segments(RequestContext(), network["id"], True)) == 1
    assert cloud.show("network", network)["provider:network_type"] == "vxlan"


@pytest.mark.parametrize("way", ["unbind", "delete"])
def test_a_dynamic_segment_is_reused_after_its_last_port(start, way):
    cloud = start(RACK, rack=(driver := rack_driver()))
    cloud.heartbeat("h1", bridge_mappings={"rack1": "br-rack"}, tunnel_types=[])
    first = cloud.port(host="h1")
    waiting = cloud.port(host="h1")
    assert "No VLAN is free on rack1" in why(cloud, waiting)

    cloud.update("port", first, {HOST: ""}) if way == "unbind" else cloud.delete("port", first)
    assert cloud.update("port", waiting, {HOST: "h1"})["binding:vif_type"] == "ovs"
    assert driver.seen("update_port_postcommit")[-1].bottom_bound_segment["segmentation_id"] == 100


def test_deleting_a_network_frees_its_dynamic_segments(start):
    cloud = start(RACK, rack=rack_driver())
    port = cloud.port(host="h1")
    cloud.delete("port", port)
    cloud.delete("network", {"id": port["network_id"]})
    assert cloud.network({"provider:network_type": "vlan"})["provider:segmentation_id"] == 100


def during_first_bind(action):
    """A driver whose first bind_port is overtaken by `action`, run by another thread."""
    pending = [action]

    def bind(context):
        if pending:
            thread = threading.Thread(target=pending.pop(), args=[context.current])
            thread.start()
            thread.join()
        context.set_binding(context.segments_to_bind[0]["id"], "test", {"host": context.host})

    return Recorder(bind_port=bind)


def test_a_result_for_a_host_that_the_port_has_left_is_dropped(start):
    driver = during_first_bind(lambda port: cloud.update("port", port, {HOST: "h2"}))
    cloud = start(a=driver)
    port = cloud.port(host="h1")
    assert (port[HOST], port["binding:vif_details"]["host"]) == ("h2", "h2")
    assert "h1" not in [c.vif_details.get("host") for c in driver.seen("update_port_postcommit")]


def test_of_two_bindings_at_once_one_is_kept_and_announced(start):
    driver = during_first_bind(lambda port: cloud.heartbeat("h1"))
    cloud = start(a=driver)
    assert cloud.port(host="h1")["binding:vif_type"] == "test"
    assert len(driver.seen("bind_port")) == 2
    assert [c.vif_type for c in driver.seen("update_port_postcommit")] == ["test"]


def test_a_port_that_is_deleted_while_it_binds_stays_deleted(start):
    cloud = start(a=during_first_bind(lambda port: cloud.delete("port", port)))
    cloud.port(host="h1")
    assert cloud.search("port") == []


def test_a_precommit_hook_that_refuses_the_binding_undoes_the_create(start):
    driver = Recorder(bind_port=bind_first_segment, update_port_precommit=InvalidInput("not here"))
    cloud = start(a=driver)
    cloud.subnet(network := cloud.network())
    reply = cloud.request("POST", "ports", {"port": {"network_id": network["id"], HOST: "h1"}})
    assert (reply.status, reply.message) == (400, "not here")
    assert cloud.search("port") == []
    assert driver.hooks("postcommit")[-2:] == ["create_port_postcommit", "delete_port_postcommit"]


def refusing(error, *vif_types, name=None):
    """A driver that binds every port, and then refuses these outcomes."""

    def check(context):
        if context.vif_type in vif_types and name in (None, context.current["name"]):
            raise error

    return Recorder(bind_port=bind_first_segment, update_port_precommit=check)


@pytest.mark.parametrize("error", [InUse("rack is full"), OSError("rack is full")])
@pytest.mark.parametrize("refused", [["test"], ["test", "binding_failed"]])
def test_an_update_whose_binding_is_refused_succeeds_with_the_binding_failed(
    start, monkeypatch, error, refused
):
    cloud = start(a=(driver := refusing(error, *refused)))
    port = cloud.update("port", cloud.port(), {HOST: "h1", "name": "new"})
    assert (port["name"], port["binding:vif_type"]) == ("new", "binding_failed")
    assert cloud.show("port", port) == port
    assert "a precommit hook refused" in why(cloud, port) and "rack is full" in why(cloud, port)

    driver.calls.clear()
    with monkeypatch.context() as patch:
        patch.setattr(cloud._server.engine.journal, "lease_seconds", 0)
        cloud._server.plugin.binder.bind_abandoned()
    assert driver.hooks() == []

    del driver.on["update_port_precommit"]
    assert cloud.update("port", port, {HOST: "h1"})["binding:vif_type"] == "test"


def test_a_new_port_that_cannot_be_undone_is_answered_with_the_binding_failed(start):
    cloud = start(a=(driver := refusing(InUse("rack is full"), "test")))
    driver.on["delete_port_precommit"] = InUse("it must stay")
    port = cloud.port(host="h1")
    assert port["binding:vif_type"] == "binding_failed"
    assert "rack is full" in why(cloud, port)


def test_a_router_stands_whole_when_the_binding_of_its_gateway_is_refused(start):
    cloud = start("[DEFAULT]\nservice_plugins = router", a=refusing(InUse("full"), "test"))
    state = {"agent_type": constants.AGENT_TYPE_L3, "host": "h1", "binary": "l3", "topic": "l3"}
    cloud._server.plugin.agents.report_state(RequestContext(), state | {"configurations": {}})
    cloud.subnet(outside := cloud.network({"router:external": True}))
    body = {"router": {"external_gateway_info": {"network_id": outside["id"]}}}
    assert cloud.request("POST", "routers", body).status == 201
    assert [port["binding:vif_type"] for port in cloud.search("port")] == ["binding_failed"]


def test_one_refused_binding_leaves_the_hosts_other_ports_bound(start):
    driver = refusing(InUse("rack is full"), "test", name="bad")
    driver.on["bind_port"] = None
    cloud = start(a=driver)
    bad, good = (cloud.port(name=name, host="h1") for name in ("bad", "good"))
    driver.on["bind_port"] = bind_first_segment
    cloud.heartbeat("h1")
    assert cloud.show("port", good)["binding:vif_type"] == "test"
    assert "rack is full" in why(cloud, bad)


def test_a_driver_that_hangs_in_bind_port_holds_a_bounded_share_of_threads(start, monkeypatch):
    monkeypatch.setattr(places, "PLACES", 1)
    monkeypatch.setattr(places, "HUNG_SECONDS", 0)
    entered, released = threading.Event(), threading.Event()

    def bind(context):
        entered.set()
        released.wait(10)
        bind_first_segment(context)

    cloud = start(a=Recorder(bind_port=bind))
    cloud.subnet(network := cloud.network())
    first = threading.Thread(target=cloud.port, args=[network], kwargs={"host": "h1"})
    first.start()
    assert entered.wait(30)
    port = cloud.port(network, host="h1")
    released.set()
    first.join()
    assert port["binding:vif_type"] == "unbound"
    cloud._server.plugin.binder.retry(RequestContext())
    assert cloud.show("port", port)["binding:vif_type"] == "test"


def test_an_active_port_on_a_dead_host_is_not_called_healthy(cloud):
    cloud.heartbeat("h1")
    cloud.heartbeat("h2")
    port, plugin = cloud.port(host="h1"), cloud._server.plugin
    cloud.core.provisioning_complete(RequestContext(), port["id"], "port", "L2")
    assert "dead" not in why(cloud, port)
    plugin.agents.down_seconds = -1
    assert "The Open vSwitch agent on h1 is dead" in why(cloud, port)
    assert "may pass no traffic" in why(cloud, port)
    assert [agent["host"] for agent in explain(plugin.engine, port["id"]).dead_agents] == ["h1"]


@pytest.mark.parametrize("change", [{"mac_address": None}, {"binding:vnic_type": "direct"}])
def test_a_bound_port_keeps_its_mac_and_vnic_type(cloud, change):
    cloud.heartbeat("h1")
    port = cloud.port(host="h1")
    assert cloud.request("PUT", f"ports/{port['id']}", {"port": change}).error == (409, "PortBound")


def test_a_port_is_active_once_its_last_block_completes(cloud):
    cloud.heartbeat("h1")
    port, core, context = cloud.port(host="h1"), cloud.core, RequestContext()
    core.add_provisioning_component(context, port["id"], "port", "SWITCH")
    assert "waits for provisioning by: L2, SWITCH" in why(cloud, port)
    core.provisioning_complete(context, port["id"], "port", "L2")
    assert cloud.show("port", port) == port
    core.provisioning_complete(context, port["id"], "port", "SWITCH")
    assert cloud.show("port", port)["status"] == "ACTIVE"
    assert not core.is_object_blocked(context, port["id"], "port")
    assert cloud.update("port", port, {HOST: "h2"})["status"] == "DOWN"


@pytest.mark.parametrize("attributes", [{"admin_state_up": False}, {HOST: "nowhere"}])
def test_a_disabled_or_unbound_port_does_not_become_active(cloud, attributes):
    cloud.heartbeat("h1")
    port = cloud.port(None, attributes, host="h1")
    cloud.core.provisioning_complete(RequestContext(), port["id"], "port", "L2")
    assert cloud.show("port", port)["status"] == "DOWN"


@pytest.mark.parametrize("hook", ["bind_port", "update_port_postcommit"])
def test_a_block_that_clears_as_the_port_binds_still_leaves_the_agents(start, hook):
    def complete(context):
        driver.core.provisioning_complete(
            context.plugin_context, context.current["id"], "port", "X"
        )

    cloud = start("[ml2]\nmechanism_drivers = a,ovs", a=(driver := Recorder(**{hook: complete})))
    cloud.heartbeat("h1")
    port = cloud.port(device_owner="compute:nova")
    cloud.core.add_provisioning_component(RequestContext(), port["id"], "port", "X")
    cloud.update("port", port, {HOST: "h1"})
    assert cloud.show("port", port)["status"] == "DOWN"
    cloud.core.provisioning_complete(RequestContext(), port["id"], "port", "L2")
    assert cloud.show("port", port)["status"] == "ACTIVE"


def test_provisioning_cannot_complete_inside_a_transaction(cloud):
    port = cloud.port()
    with pytest.raises(RuntimeError, match="outside any transaction"), cloud.core.transaction():
        cloud.core.provisioning_complete(RequestContext(), port["id"], "port", "L2")


def test_only_the_ports_host_sets_its_status(cloud):
    cloud.heartbeat("h1")
    port, context = cloud.port(host="h1"), RequestContext()
    assert cloud.core.update_port_status(context, port["id"], "ACTIVE", host="h2") is None
    assert cloud.show("port", port) == port
    assert cloud.core.update_port_status(context, port["id"], "BUILD", host="h1") == port["id"]
    assert cloud.show("port", port)["status"] == "BUILD"


def test_a_binding_that_is_repeated_after_a_deadlock_still_sees_the_hosts_agents(start):
    deadlocks, seen = [DBDeadlock()], []

    def deadlock_once(connection, cursor, statement, *_):
        if statement.startswith("UPDATE ports") and deadlocks:
            raise deadlocks.pop()

    def look(context):
        seen.extend(agent["host"] for agent in context.host_agents(constants.AGENT_TYPE_OVS))

    cloud = start(a=Recorder(bind_port=bind_first_segment, update_port_precommit=look))
    cloud.agent("h1")
    sa.event.listen(cloud._server.database.engine, "before_cursor_execute", deadlock_once)
    cloud.port(host="h1")
    assert (deadlocks, seen) == ([], ["h1"])
