import time

import pytest

from ml2core.api import BadRequest, InvalidInput, MechanismDriver, RequestContext
from ml2core.plugin import gathering
from ml2core.rpc import PluginClient, topics
from ml2core.rpc.callbacks import ConsumerRegistry
from tests.processes import eventually
from tests.statements import counting

from .support import agent_state


def call(cloud, method, topic=topics.PLUGIN, version="1.9", **arguments):
    return cloud.core.bus.call(None, topic, method, arguments, version=version)


def statuses(cloud, *ports):
    return [cloud.show("port", port)["status"] for port in ports]


def test_an_agent_is_new_then_alive_then_revived_and_returns_after_deletion(cloud, monkeypatch):
    client, state = PluginClient(cloud.core.bus, "h1"), agent_state("h1")
    assert [client.report_state(state), client.report_state(state)] == ["new", "alive"]
    monkeypatch.setattr(time, "time", lambda now=time.time: now() + 80)
    [agent] = cloud.search("agent", "alive=false")
    assert client.report_state(state) == "revived"
    cloud.delete("agent", agent)
    assert client.report_state(state) == "new"


def test_routine_heartbeats_in_a_rush_are_stored_together_and_news_at_once(cloud, monkeypatch):
    client, hosts = PluginClient(cloud.core.bus, "h1"), [f"h{n}" for n in range(25)]
    monkeypatch.setattr(gathering, "_BUSY_SECONDS", 600)
    assert {client.report_state(agent_state(host)) for host in hosts} == {"new"}
    before = max(agent["heartbeat_timestamp"] for agent in cloud.search("agent"))
    monkeypatch.setattr(time, "time", lambda now=time.time: now() + 5)
    with counting(cloud) as statements:
        assert {client.report_state(agent_state(host)) for host in hosts} == {"alive"}
    assert sum(each.startswith("UPDATE") for each in statements) < len(hosts)
    for bad in ({"configurations": []}, {"resource_versions": {"Port": "x"}}, {"host": "\ud800"}):
        with pytest.raises(BadRequest, match=next(iter(bad))):
            client.report_state(agent_state("h3") | bad)
    cloud.delete("agent", cloud.search("agent", "host=h1")[0])
    assert client.report_state(agent_state("h1")) == "new"
    client.report_state(agent_state("h2", configurations={"changed": True}))
    assert cloud.search("agent", "host=h2")[0]["configurations"] == {"changed": True}
    eventually(lambda: min(a["heartbeat_timestamp"] for a in cloud.search("agent")) > before)
    assert cloud.search("agent", "host=h2")[0]["configurations"] == {"changed": True}


def test_a_heartbeat_from_a_slow_clock_counts(cloud):
    arguments = {"agent_state": {"agent_state": agent_state("h1", uuid="x")}}
    reply = call(
        cloud, "report_state", topics.REPORTS, "1.4", time="2001-01-01T00:00:00.0", **arguments
    )
    assert reply == "new"
    assert cloud.search("agent")[0]["alive"]


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ({}, "agent_state"),
        ({"agent_state": agent_state("h1")}, "nested"),
        ({"agent_state": {"agent_state": []}}, "object"),
        ({"agent_state": {"agent_state": {"host": "h1"}}}, "lacks agent_type"),
        ({"agent_state": {"agent_state": agent_state("h1", configurations=7)}}, "configurations"),
        ({"agent_state": {"agent_state": agent_state("h1", resource_versions={"A": 1})}}, "1.0"),
        ({"agent_state": {"agent_state": agent_state("h1")}, "time": "noon"}, "time"),
    ],
)
def test_a_malformed_heartbeat_is_refused(cloud, arguments, complaint):
    with pytest.raises(BadRequest, match=complaint):
        call(cloud, "report_state", topics.REPORTS, "1.0", **arguments)
    assert cloud.search("agent") == []


def test_a_port_goes_from_down_through_build_to_active_and_back(cloud, agent_on, network):
    agent, port = agent_on("h1"), cloud.port(network, host="h1")
    tap = f"tap{port['id'][:11]}"
    [details] = agent.get_devices_details_list([tap])
    assert (
        details.items()
        >= {
            "device": tap,
            "port_id": port["id"],
            "network_type": "vxlan",
            "segmentation_id": network["provider:segmentation_id"],
            "mtu": 1450,
            "fixed_ips": port["fixed_ips"],
            "port_security_enabled": True,
            "status": "BUILD",
        }.items()
    )
    assert agent.update_device_list([tap])["devices_up"] == [tap]
    agent.get_devices_details_list([tap])
    assert statuses(cloud, port) == ["ACTIVE"]
    assert agent.update_device_list([], [tap])["devices_down"] == [{"device": tap, "exists": True}]
    assert statuses(cloud, port) == ["DOWN"]


def test_a_device_has_many_names(cloud, agent_on, network):
    agent_on("h1")
    port = cloud.port(network, host="h1")
    cloud.port(cloud.network(), mac_address=port["mac_address"])
    mac, id = port["mac_address"], port["id"]
    known = [id, id[:11], f"qvo{id[:11]}", mac.upper(), [mac, "0000:03:00.1"]]
    unknown = ["", "tap", f"tap{id[:3]}", "%", "eth0", "\0", "\ud800", id[:-1] + "x"]
    reply = call(
        cloud, "get_devices_details_list", devices=known + unknown, host="h1", agent_id="a"
    )
    assert [each["port_id"] for each in reply[: len(known)]] == [id] * len(known)
    assert reply[len(known) :] == [{"device": name} for name in unknown]


def test_another_host_changes_nothing(cloud, agent_on, network):
    ours, theirs = agent_on("h1"), agent_on("h2")
    down, up, unbound = (
        cloud.port(network, host="h1"),
        cloud.port(network, host="h1"),
        cloud.port(network),
    )
    ours.update_device_list([up["id"]])
    details = theirs.get_devices_details_list([down["id"], unbound["id"]])
    assert details == [{"device": down["id"], "no_active_binding": True}, {"device": unbound["id"]}]
    theirs.update_device_list([down["id"], unbound["id"]], [up["id"]])
    assert statuses(cloud, down, up, unbound) == ["DOWN", "ACTIVE", "DOWN"]


def test_a_disabled_or_blocked_port_does_not_become_active(cloud, agent_on, network):
    agent = agent_on("h1")
    disabled, blocked = (
        cloud.port(network, host="h1", admin_state_up=False),
        cloud.port(network, host="h1"),
    )
    cloud.core.add_provisioning_component(RequestContext(), blocked["id"], "port", "DHCP")
    agent.get_devices_details_list([disabled["id"], blocked["id"]])
    agent.update_device_list([disabled["id"], blocked["id"]])
    assert statuses(cloud, disabled, blocked) == ["DOWN", "BUILD"]


class Fussy(MechanismDriver):
    binds = False

    def bind_port(self, context):
        if self.binds:
            context.set_binding(context.segments_to_bind[0]["id"], "ovs", {})

    def update_port_precommit(self, context):
        if context.status == "ACTIVE" and context.current["name"] == "refused":
            raise InvalidInput("Not this one.")


def test_asking_binds_a_failed_port_and_one_refusal_spares_the_rest(start):
    cloud = start(fussy=(driver := Fussy()))
    good, bad = cloud.port(host="h1"), cloud.port(host="h1", name="refused")
    assert good["binding:vif_type"] == "binding_failed"
    driver.binds = True
    agent, ids = PluginClient(cloud.core.bus, "h1"), [good["id"], bad["id"]]
    assert [each["port_id"] for each in agent.get_devices_details_list(ids)] == ids
    reply = agent.update_device_list(ids)
    assert (reply["devices_up"], reply["failed_devices_up"]) == (ids[:1], ids[1:])
    assert statuses(cloud, good, bad) == ["ACTIVE", "BUILD"]


def test_many_devices_cost_what_two_do(cloud, agent_on, network):
    agent, costs = agent_on("h1"), []
    for count in (2, 200):
        body = {"network_id": network["id"], "binding:host_id": "h1"}
        taps = [
            f"tap{p['id'][:11]}" for p in cloud.call("POST", "ports", {"ports": [body] * count})
        ]
        with counting(cloud) as statements:
            agent.get_devices_details_list(taps)
            agent.update_device_list(taps)
        costs.append(len(statements))
    assert costs[0] == costs[1]
    assert len(cloud.search("port", "status=ACTIVE")) == 202


@pytest.mark.parametrize(
    "bad", [{"devices_down": "tap"}, {"devices_down": [7]}, {"host": []}, {"refresh_tunnels": "x"}]
)
def test_a_malformed_call_changes_nothing(cloud, agent_on, bad):
    agent_on("h1")
    port = cloud.port(host="h1")
    with pytest.raises(InvalidInput, match="Invalid argument"):
        call(cloud, "update_device_list", **{"devices_up": [port["id"]], "host": "h1"} | bad)
    assert statuses(cloud, port) == ["DOWN"]


def test_the_other_calls_of_neutrons_agents(cloud, agent_on, network):
    agent_on("h1")
    port, caller = cloud.port(network, host="h1"), {"host": "h1", "agent_id": "ovs-agent-h1"}
    both = call(
        cloud, "get_devices_details_list_and_failed_devices", devices=[port["id"]], **caller
    )
    one = call(cloud, "get_device_details", device=port["id"], **caller)
    assert both == {"devices": [one], "failed_devices": []}
    assert call(cloud, "update_device_up", device=port["id"], **caller) is None
    assert statuses(cloud, port) == ["ACTIVE"]
    assert call(cloud, "update_device_down", device="tap0", **caller)["exists"] is False
    assert call(cloud, "get_network_details", network=network["id"], **caller)["mtu"] == 1450
    assert len(call(cloud, "get_ports_by_vnic_type_and_host", vnic_type="normal", host="h1")) == 1
    tunnels = call(
        cloud, "tunnel_sync", version="1.4", tunnel_ip="::1", tunnel_type="vxlan", host="h2"
    )
    assert tunnels == {"tunnels": [{"ip_address": "198.51.100.1", "host": "h1"}]}
    assert call(cloud, "has_alive_neutron_server", topics.REPORTS, "1.4") is True
    [agent] = call(cloud, "get_agents", topics.REPORTS, "1.4", host="h1", is_active=True)
    call(cloud, "delete_agent", topics.REPORTS, "1.4", host="h1", agent_type=agent["agent_type"])
    assert cloud.search("agent") == []


def test_only_a_ports_hosts_hear_of_it_and_not_of_its_status(cloud, agent_on, network):
    heard = {"h1": [], "h2": [], "h3": []}
    for host, names in heard.items():
        agent_on(host)

        def port_update(
            context, port, network_type, segmentation_id, physical_network, names=names
        ):
            names.append(port["name"])

        cloud.core.bus.listen(topics.PORT_UPDATE, [port_update], host=host)
    port = cloud.port(network, host="h1", name="bound")
    agent_on("h1").update_device_list([port["id"]])
    cloud.update("port", port, {"binding:host_id": "h2"}, name="moved")
    cloud.drain()
    eventually(lambda: heard == {"h1": ["bound", "moved"], "h2": ["moved"], "h3": []})


def test_agents_hear_of_a_deleted_port_and_a_changed_network(cloud, agent_on, network):
    heard = set()

    def port_delete(context, port_id):
        heard.add(port_id)

    def network_update(context, network):
        heard.add(network["mtu"])

    agent_on("h1")
    cloud.core.bus.listen(topics.PORT_DELETE, [port_delete], host="h1")
    cloud.core.bus.listen(topics.NETWORK_UPDATE, [network_update], version="1.4", host="h1")
    cloud.delete("port", port := cloud.port(network, host="h1"))
    cloud.update("network", network, mtu=1400)
    cloud.drain()
    eventually(lambda: heard == {port["id"], 1400})


def test_a_pci_slot_tells_apart_ports_with_one_mac_address(cloud, agent_on):
    agent_on("h1")
    mac, slots = "fa:16:3e:00:00:01", ["0000:03:00.1", "0000:03:00.2"]
    ports = [
        cloud.port(None, {"binding:profile": {"pci_slot": slot}}, host="h1", mac_address=mac)
        for slot in slots
    ]
    first, second, wrong = ([mac, slot] for slot in (*slots, "0000:03:00.3"))
    reply = call(cloud, "get_devices_details_list", devices=[first, second, wrong], host="h1")
    assert [each.get("port_id") for each in reply] == [ports[0]["id"], ports[1]["id"], None]
    assert {each["device"] for each in reply} == {mac}

    call(cloud, "update_device_list", devices_up=[second], devices_down=[first], host="h1")
    assert statuses(cloud, *ports) == ["DOWN", "ACTIVE"]
    cloud.delete("port", ports[0])
    reply = call(cloud, "update_device_down", device=wrong, host="h1")
    assert (reply, statuses(cloud, ports[1])) == ({"device": mac, "exists": False}, ["ACTIVE"])


def test_two_agents_on_a_host_each_get_every_notice(cloud, agent_on, network):
    agent_on("h1")
    agent_on("h1", agent_type="NIC Switch agent")
    heard = [[], [], []]
    for host, names in zip(("h1", "h1", "h2"), heard, strict=True):

        def port_update(context, port, names=names, **_):
            names.append(port["name"])

        cloud.core.bus.listen(topics.PORT_UPDATE, [port_update], host=host)
    cloud.update("port", cloud.port(network, host="h1", name="a"), name="b")
    cloud.drain()
    cloud.core.bus.cast(
        None, topics.PORT_UPDATE, "port_update", {"port": {"name": "end"}}, fanout=True
    )
    eventually(lambda: all("end" in names for names in heard))
    assert heard == [["a", "b", "end"], ["a", "b", "end"], ["end"]]


def test_a_pull_may_name_any_number_of_ids(cloud, network):
    ids = [network["id"], *map(str, range(20_000)), network["id"]]
    pulled = ConsumerRegistry(cloud.core.bus).bulk_pull("Network", {"id": ids})
    assert [each.id for each in pulled] == [network["id"]]
