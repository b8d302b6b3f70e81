"""The calls and casts of the Linux bridge, SR-IOV, macvtap and Hyper-V agents; and tunnels."""

import pytest

from ml2core.api import SimpleAgentMechanismDriverBase

from .support import AGENT_TYPES, Agent, new_address_group, new_group, new_rule

ASKING = ["linuxbridge", "macvtap", "hyperv"]
SLOT = "0000:03:10.1"


class AnyNetwork(SimpleAgentMechanismDriverBase):
    def get_allowed_network_types(self, agent):
        return ["vxlan"]

    def get_mappings(self, agent):
        return {}


def device_of(program, port):
    return {
        "linuxbridge": f"tap{port['id'][:11]}",
        "macvtap": port["mac_address"],
        "hyperv": port["id"],
        "sriov-nic": [port["mac_address"], SLOT],
    }[program]


def firewall(agent, *devices):
    return agent.call("security_group_info_for_devices", "1.3", devices=devices, call_version="1.3")


@pytest.mark.parametrize("program", [*ASKING, "sriov-nic"])
def test_a_port_is_wired_and_unwired(start, program):
    cloud = start(binder=AnyNetwork(AGENT_TYPES[program], "other", {}))
    agent = Agent(cloud, program).start()
    assert agent.report("q-plugin") == "alive"
    port = cloud.port(None, {"binding:profile": {"pci_slot": SLOT}}, host="a")
    device, who = device_of(program, port), {"agent_id": "x", "host": "a"}
    [details] = agent.call("get_devices_details_list", "1.9", devices=[device], **who)
    assert (details["port_id"], details["network_type"]) == (port["id"], "vxlan")
    agent.call("update_device_list", "1.9", devices_up=[device], devices_down=[], **who)
    assert cloud.show("port", port)["status"] == "ACTIVE"
    assert agent.call("update_device_down", "1.9", device=device, **who)["exists"]
    assert cloud.show("port", port)["status"] == "DOWN"


@pytest.mark.parametrize("program", ASKING)
def test_the_firewall_of_a_device(cloud, network, program):
    agent, addresses = Agent(cloud, program).start(), new_address_group(cloud, "10.9.0.0/24")
    group, peers, empty = new_group(cloud), new_group(cloud), new_group(cloud)
    for rule in (*group["security_group_rules"], *empty["security_group_rules"]):
        cloud.call("DELETE", f"security-group-rules/{rule['id']}")
    ssh = {"protocol": "tcp", "port_range_min": 22, "port_range_max": 22}
    new_rule(cloud, group, remote_ip_prefix="10.1.2.3/16", **ssh)
    new_rule(cloud, group, remote_group_id=peers["id"])
    new_rule(cloud, group, remote_address_group_id=addresses["id"], direction="egress")
    pairs = [{"ip_address": "10.7.0.0/24"}, {"ip_address": "2001:db8::1"}]
    peer = cloud.port(network, security_groups=[peers["id"]], allowed_address_pairs=pairs)
    port = cloud.port(network, security_groups=[group["id"], empty["id"]])
    trusted = cloud.port(network, device_owner="network:dhcp")

    info = firewall(agent, device_of(program, port), device_of(program, trusted), "tapunknown")

    both = {"ethertype": "IPv4", "stateful": True}
    assert info["security_groups"] == {
        group["id"]: [
            both | ssh | {"direction": "ingress", "source_ip_prefix": "10.1.0.0/16"},
            both | {"direction": "ingress", "remote_group_id": peers["id"]},
            both | {"direction": "egress", "remote_address_group_id": addresses["id"]},
        ],
        empty["id"]: [],
    }
    members = [peer["fixed_ips"][0]["ip_address"], "10.7.0.0/24"]
    assert info["sg_member_ips"] == {
        peers["id"]: {"IPv4": [[each, peer["mac_address"]] for each in members]},
        addresses["id"]: {"IPv4": [["10.9.0.0/24", None]]},
    }
    [device], address = info["devices"].values(), port["fixed_ips"][0]["ip_address"]
    assert (device["device"], device["fixed_ips"]) == (device_of(program, port), [address])
    assert device["security_group_source_groups"] == [peers["id"]]
    assert device["security_group_remote_address_groups"] == [addresses["id"]]
    replies = {(r["dest_ip_prefix"], r["port_range_min"]) for r in device["security_group_rules"]}
    assert replies == {(f"{address}/32", 68), ("255.255.255.255/32", 68), ("fe80::/64", 546)}


def test_a_server_without_security_groups_still_answers(start):
    cloud = start("[securitygroup]\nenable_security_group = false")
    port = cloud.port()
    info = firewall(Agent(cloud, "linuxbridge").start(), port["id"])
    assert (info["devices"][port["id"]]["security_groups"], info["security_groups"]) == ([], {})


def test_changes_of_rules_and_members_are_cast(cloud, network):
    group, addresses = new_group(cloud), new_address_group(cloud, "10.9.0.0/24")
    methods = "security_groups_rule_updated", "security_groups_member_updated"
    ear = Agent(cloud, "linuxbridge").start().watch_notifier("security_group-update", *methods)
    rules, members = ([(method, {"security_groups": [group["id"]]})] for method in methods)
    rule = new_rule(cloud, group, remote_address_group_id=addresses["id"])
    assert ear.take() == rules
    path = f"address-groups/{addresses['id']}/remove_addresses"
    cloud.call("PUT", path, {"addresses": ["10.9.0.0/24"]})
    assert ear.take() == rules
    cloud.call("DELETE", f"security-group-rules/{rule['id']}")
    assert ear.take() == rules
    port = cloud.port(network, security_groups=[group["id"]])
    assert ear.take() == members
    cloud.update("port", port, name="no news")
    assert ear.take() == []
    cloud.update("port", port, allowed_address_pairs=[{"ip_address": "10.0.0.1"}])
    assert ear.take() == members
    cloud.delete("port", port)
    assert ear.take() == members


@pytest.mark.parametrize("program", ASKING)
def test_a_network_is_taken_off_the_hosts(cloud, network, program):
    ear = Agent(cloud, program).start().watch_notifier("network-delete", "network_delete")
    cloud.delete("network", network)
    assert ear.take() == [("network_delete", {"network_id": network["id"]})]


def test_a_full_mesh_follows_the_hosts_of_either_kind(cloud):
    agent = Agent(cloud, "openvswitch", tunneling_ip="192.0.2.1").start()
    cloud.drain()
    ears = [agent.watch_notifier(f"tunnel-{v}", f"tunnel_{v}") for v in ("update", "delete")]

    def heard():
        return [[arguments["tunnel_ip"] for _, arguments in ear.take()] for ear in ears]

    cloud.heartbeat("ours", tunneling_ip="192.0.2.2")
    assert heard() == [["192.0.2.2"], []]
    cloud.heartbeat("ours", tunneling_ip="192.0.2.2", devices=3)
    assert heard() == [[], []]
    cloud.heartbeat("ours", tunneling_ip="192.0.2.3")
    assert heard() == [["192.0.2.3"], ["192.0.2.2"]]
    cloud.heartbeat("heir", tunneling_ip="192.0.2.3")
    cloud.delete("agent", cloud.search("agent", "host=ours")[0])
    assert heard() == [["192.0.2.3"], []]
    cloud.delete("agent", cloud.search("agent", "host=heir")[0])
    assert heard() == [[], ["192.0.2.3"]]
