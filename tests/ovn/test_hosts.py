"""Agents, binding and status, with the driver's workers running and a real northd."""

import json
import time

import pytest

from ml2core.api import InvalidInput
from ml2core.plugin.binding.explain import explain
from tests.processes import eventually
from tests.recorder import Recorder

from .conftest import EXTERNAL, resync, router

pytestmark = pytest.mark.ovn

CONTROLLER, GATEWAY = "OVN Controller agent", "OVN Controller Gateway agent"


@pytest.fixture
def serve(ovn, start):
    ovn.start_northd()
    ovn.add_chassis("h1")
    ovn.add_chassis("h2", gateway=True, networks=["physnet2"])

    def serve():
        cloud = start("[DEFAULT]\nagent_down_time = 3\n", background=True)
        eventually(lambda: len(cloud.search("agent")) == 2)
        return cloud

    return serve


def await_status(cloud, port, status):
    eventually(lambda: cloud.show("port", port)["status"] == status)


def life(cloud, host):
    return {each["agent_type"]: each["alive"] for each in cloud.search("agent", f"host={host}")}


def reasons(cloud, port):
    return " ".join(explain(cloud.core.store, port["id"]).lines)


def test_status_follows_the_chassis(serve, ovn):
    cloud = serve()
    port = cloud.port(host="h1")
    assert (port["binding:vif_type"], port["status"]) == ("ovs", "DOWN")
    ovn.plug(port, "h1")
    await_status(cloud, port, "ACTIVE")
    # OVN keeps a disabled port up.
    for is_enabled, status in ((False, "DOWN"), (True, "ACTIVE")):
        cloud.update("port", port, admin_state_up=is_enabled)
        await_status(cloud, port, status)
    ovn.plug(port, "h2")
    await_status(cloud, port, "DOWN")
    ovn.plug(port, "h1")
    await_status(cloud, port, "ACTIVE")
    # While the server cannot see it.
    ovn.sb.stop()
    change = {"op": "update", "table": "Port_Binding", "where": [], "row": {"chassis": ["set", []]}}
    ovn.sb.tool("transact", ovn.sb.file, json.dumps(["OVN_Southbound", change]))
    ovn.sb.start()
    await_status(cloud, port, "DOWN")


def test_servers_that_all_hear_of_an_event_change_the_port_once(serve, ovn):
    cloud, *_ = (serve() for _ in range(3))
    port = cloud.port(host="h1")
    for step in range(1, 5):
        ovn.plug(port, "h1") if step % 2 else ovn.unplug(port)
        await_status(cloud, port, "ACTIVE" if step % 2 else "DOWN")
    time.sleep(0.5)
    assert cloud.show("port", port)["revision_number"] == port["revision_number"] + 4
    assert len(cloud.search("agent")) == 2


def test_a_chassis_dies_comes_back_and_is_retired(serve, ovn):
    cloud = serve()
    shown = cloud.call("GET", "agents/chassis-h2")
    assert (shown["agent_type"], shown["binary"]) == (GATEWAY, "ovn-controller")
    assert shown["configurations"]["bridge-mappings"] == "physnet2:br-physnet2"
    disabling = {"agent": {"admin_state_up": False}}
    assert cloud.request("PUT", "agents/chassis-h2", disabling).status == 400
    # Killed: its rows stay, and only its echo is missing.
    ovn.echo("h1", 0)
    eventually(lambda: life(cloud, "h1") == {CONTROLLER: False})
    assert life(cloud, "h2") == {GATEWAY: True}
    port = cloud.port(host="h1")
    assert "ovn-controller on h1 is dead" in reasons(cloud, port)
    ovn.echo("h1", 10**9)
    eventually(lambda: cloud.show("port", port)["binding:vif_type"] == "ovs")
    ovn.sb.ctl("set", "Chassis", "chassis-h1", "other_config:ovn-cms-options=enable-chassis-as-gw")
    eventually(lambda: life(cloud, "h1") == {GATEWAY: True})
    ovn.echo("h1", 0)
    eventually(lambda: life(cloud, "h1") == {GATEWAY: False})
    cloud.call("DELETE", "agents/chassis-h1")
    eventually(lambda: not ovn.sb.rows("Chassis", hostname="h1"))
    assert life(cloud, "h1") == {}


def test_a_metadata_agent_has_a_life_of_its_own(serve, ovn):
    cloud, kind = serve(), "OVN Metadata agent"

    def echo(number):
        tags = 'external_ids:"neutron:ovn-metadata-id"=m1'
        number = f'external_ids:"neutron:ovn-metadata-sb-cfg"={number}'
        ovn.sb.ctl("set", "Chassis_Private", "chassis-h1", tags, number)

    eventually(lambda: ovn.sb.row("SB_Global")["nb_cfg"])
    echo(0)
    eventually(lambda: life(cloud, "h1") == {CONTROLLER: True, kind: False})
    echo(10**9)
    eventually(lambda: life(cloud, "h1") == {CONTROLLER: True, kind: True})
    # A clean exit takes the rows away.
    ovn.sb.ctl("chassis-del", "chassis-h1")
    eventually(lambda: life(cloud, "h1") == {CONTROLLER: False, kind: False})


def test_a_wiped_database_does_not_revive_a_dead_chassis(serve, ovn):
    ovn.nb.ctl("set", "NB_Global", ".", "nb_cfg=5000")
    ovn.echo("h1", 4000)
    eventually(lambda: ovn.sb.row("SB_Global")["nb_cfg"] == 5000)
    serve()
    eventually(lambda: ovn.nb.row("NB_Global")["nb_cfg"] > 5000)
    ovn.nb.ctl("set", "NB_Global", ".", "nb_cfg=0", "options={}")
    eventually(lambda: ovn.nb.row("NB_Global")["nb_cfg"] > 5000)
    assert ovn.nb.row("NB_Global")["options"]["bfd-mult"] == "3"


def test_each_refusal_has_its_reason(serve, ovn):
    cloud = serve()
    cloud.subnet(outside := cloud.network(EXTERNAL))
    for host, vnic_type, reason in (
        ("nowhere", "normal", "OVN has no chassis whose hostname is nowhere"),
        ("h2", "normal", "the chassis of h2 lacks physnet1 in its ovn-bridge-mappings"),
        ("h1", "direct", "unless its binding:profile has the capability switchdev"),
        ("h1", "smart-nic", "OVN does not plug ports of the VNIC type smart-nic"),
    ):
        port = cloud.port(outside, {"binding:vnic_type": vnic_type}, host=host)
        assert port["binding:vif_type"] == "binding_failed" and reason in reasons(cloud, port)
    ovn.add_chassis("nowhere", **{"datapath-type": "netdev", "iface-types": "dpdkvhostuser,tap"})
    eventually(lambda: cloud.search("port", "binding:vif_type=vhostuser"))


def test_live_migration(serve, ovn):
    cloud = serve()
    port = cloud.port(host="h1")
    ovn.plug(port, "h1")
    await_status(cloud, port, "ACTIVE")

    def await_options(**options):
        wanted = {name.replace("_", "-"): value for name, value in options.items()}
        eventually(lambda: ovn.nb.row("Logical_Switch_Port", name=port["id"])["options"] == wanted)

    path = f"ports/{port['id']}/bindings"
    for is_called_off in (True, False):
        cloud.call("POST", path, {"binding": {"host": "h2"}})
        await_options(requested_chassis="h1,h2", activation_strategy="rarp")
        assert cloud.show("port", port)["status"] == "ACTIVE"
        if is_called_off:
            cloud.call("DELETE", f"{path}/h2")
            await_options(requested_chassis="h1")
    cloud.request("PUT", f"{path}/h2/activate")
    await_options(requested_chassis="h2")
    assert cloud.show("port", port)["status"] == "DOWN"
    ovn.plug(port, "h2")
    await_status(cloud, port, "ACTIVE")


def test_operators_see_and_choose_a_gateways_chassis(serve, ovn):
    cloud = serve()
    for host in ("g1", "g2"):
        ovn.add_chassis(host, gateway=True)
    eventually(lambda: len(cloud.search("agent")) == 4)
    cloud.subnet(outside := cloud.network(EXTERNAL))
    made = router(cloud, outside)
    assert made["ha"] is True and "distributed" not in made
    assert cloud.request("POST", "routers", {"router": {"ha": False}}).status == 400

    def order():
        found = cloud.call("GET", f"routers/{made['id']}/l3-agents")
        return [(each["host"], each["ha_chassis_priority"]) for each in found]

    eventually(lambda: order() == [("g1", 2), ("g2", 1)])
    path, body = "agents/chassis-{}/l3-routers", {"router_id": made["id"]}
    assert [each["id"] for each in cloud.call("GET", path.format("g2"))] == [made["id"]]
    for host, error in (
        ("g1", "RouterHostedByL3Agent"),
        ("h1", "InvalidL3Agent"),
        ("h2", "InvalidL3Agent"),
    ):
        assert cloud.request("POST", path.format(host), body).error[1] == error
    own = f"{path.format('g2')}/{made['id']}"
    assert cloud.request("PUT", own, {"ha_chassis_priority": 2}).status == 409
    cloud.call("PUT", own, {"ha_chassis_priority": 9})
    assert order() == [("g2", 9), ("g1", 2)]
    cloud.call("DELETE", own)
    assert order()[0] == ("g1", 2)


def test_a_status_that_another_driver_refuses_holds_back_no_other(ovn, start):
    def refuse(context):
        if context.current["name"] == "refused" and context.status == "ACTIVE":
            raise InvalidInput("not this one")

    ovn.start_northd()
    ovn.add_chassis("h1")
    picky = {"picky": Recorder(update_port_precommit=refuse)}
    cloud = start("[ml2]\nmechanism_drivers = ovn,picky", drivers=picky)
    cloud.heartbeat("h1", CONTROLLER)
    ports = [cloud.port(host="h1", name=name) for name in ("refused", "other")]
    cloud.drain()
    for port in ports:
        ovn.plug(port, "h1")
    resync(cloud)
    assert [cloud.show("port", port)["status"] for port in ports] == ["DOWN", "ACTIVE"]
