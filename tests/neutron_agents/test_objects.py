"""What the Open vSwitch agent, and other agents' extensions, pull and are pushed."""

import json

import pytest

from ml2core.api import ApiError, ServiceUnavailable
from ml2core.rpc.errors import IncompatibleResourceVersion
from ml2core.services.security_groups import crowds
from ml2core.testing.cloud import Insides

from .support import (
    MISSING,
    RELEASES,
    Agent,
    new_address_group,
    new_group,
    new_policy,
    new_rule,
    owed,
    tagged,
)


@pytest.fixture
def agent(cloud):
    return Agent(cloud, "openvswitch").start()


def test_a_port_has_what_it_takes_to_wire_it(cloud, network, agent):
    pairs = [{"ip_address": "10.5.0.0/24"}]
    port = cloud.port(network, {"binding:profile": {"a": 1}}, host="a", allowed_address_pairs=pairs)
    [pulled] = agent.bulk_pull("Port", id=[port["id"], MISSING])
    [binding], [level] = pulled["bindings"], pulled["binding_levels"]
    assert (binding["host"], binding["status"], binding["vif_type"]) == ("a", "ACTIVE", "ovs")
    assert json.loads(binding["profile"]) == {"a": 1}
    assert level["segment"]["segmentation_id"] == network["provider:segmentation_id"]
    assert pulled["fixed_ips"][0]["ip_address"] == port["fixed_ips"][0]["ip_address"]
    assert pulled["allowed_address_pairs"][0]["mac_address"] == port["mac_address"]
    assert pulled["security"]["port_security_enabled"] is True
    assert agent.bulk_pull("Port", security_group_ids=port["security_groups"]) == [pulled]
    assert agent.bulk_pull("Port", security_group_ids=[MISSING]) == []
    [unbound] = agent.bulk_pull("Port", id=[cloud.port(network)["id"]])
    assert (unbound["bindings"][0]["host"], unbound["binding_levels"]) == ("", [])


def test_a_move_shows_in_the_bindings(cloud, network, agent):
    Agent(cloud, "openvswitch", "b").start()
    port, ear = cloud.port(network, host="a"), agent.watch("Port")

    def bindings():
        return {each["host"]: each["status"] for each in ear.pushes()[-1][1]["bindings"]}

    assert bindings() == {"a": "ACTIVE"}
    cloud.call("POST", f"ports/{port['id']}/bindings", {"binding": {"host": "b"}})
    assert bindings() == {"a": "ACTIVE", "b": "INACTIVE"}
    cloud.request("PUT", f"ports/{port['id']}/bindings/b/activate")
    assert bindings() == {"a": "INACTIVE", "b": "ACTIVE"}


@pytest.mark.parametrize("release", RELEASES)
def test_each_release_gets_its_own_versions(cloud, network, release):
    agent, group = Agent(cloud, "openvswitch", release=release).start(), new_group(cloud)
    port, subnet = cloud.port(network), cloud.search("subnet")[0]
    found = {
        name: agent.pull(name, each["id"])
        for name, each in zip(
            ("Port", "Network", "Subnet", "SecurityGroup"),
            (port, network, subnet, group),
            strict=True,
        )
    }
    found["SecurityGroupRule"] = found["SecurityGroup"]["rules"][0]
    assert all(each["@"] == f"{name} {agent.versions[name]}" for name, each in found.items())
    for name, field, since in (
        ("Port", "hints", 25),
        ("Port", "pvlan_type", 29),
        ("Network", "qinq", 29),
        ("Subnet", "external", 25),
        ("SecurityGroupRule", "belongs_to_default_sg", 25),
    ):
        assert (field in found[name]) == (release >= since)


def test_pushes_go_out_in_the_versions_of_those_who_are_there(cloud, network):
    old, middle, new = (Agent(cloud, "openvswitch", f"h{r}", r) for r in RELEASES)
    ears = [each.watch("Port") for each in (old, middle, new)]

    def heard():
        cloud.port(network)
        return [[port["@"] for _, port in ear.pushes()] for ear in ears]

    assert heard() == [[], [], []]
    old.start(), new.start(), new.report()
    assert heard() == [["Port 1.7"], [], ["Port 1.11"]]
    # One that was running before this server sends no versions.
    middle.start(versions=False)
    assert heard() == [["Port 1.7"], ["Port 1.10"], ["Port 1.11"]]


def test_our_own_version_is_still_ours(cloud, network, agent, caplog):
    agent.versions["Port"] = "1.0"
    ear, port = agent.watch("Port"), cloud.port(network)
    assert "extensions" in agent.pull("Port", port["id"])
    assert [each["@"] for _, each in ear.pushes()] == ["Port 1.0"]
    assert "no push" not in caplog.text


@pytest.mark.parametrize("version", ["1.6", "1.12", "2.0", "new", None, []])
def test_another_version_is_refused(agent, version):
    agent.versions["Port"] = version
    with pytest.raises(IncompatibleResourceVersion):
        agent.bulk_pull("Port", id=[MISSING])


def test_a_filter_that_is_not_understood_is_an_error_and_no_empty_list(agent):
    with pytest.raises(ApiError, match="colour"):
        agent.bulk_pull("Port", colour=["red"])


def test_each_way_that_a_rule_can_go_is_pushed(cloud, agent):
    ear, group, other = agent.watch("SecurityGroupRule"), new_group(cloud), new_group(cloud)
    own = new_rule(cloud, group, protocol="icmp")
    naming = new_rule(cloud, group, remote_group_id=other["id"])
    assert {own["id"], naming["id"]} < {each["id"] for e, each in ear.pushes() if e == "updated"}
    cloud.call("DELETE", f"security-group-rules/{own['id']}")
    assert ear.pushes() == [("deleted", {"@": "SecurityGroupRule 1.3", "id": own["id"]})]
    cloud.call("DELETE", f"security-groups/{other['id']}")
    gone = {naming["id"], *(rule["id"] for rule in other["security_group_rules"])}
    assert {(event, rule["id"]) for event, rule in ear.pushes()} == {("deleted", i) for i in gone}


def test_a_group_with_many_rules_has_them_all(cloud, agent, monkeypatch):
    monkeypatch.setattr(crowds, "MOST_LISTED", 2)
    rule = new_rule(cloud, group := new_group(cloud))
    ids = [each["id"] for each in (*group["security_group_rules"], rule)]
    assert [each["id"] for each in agent.pull("SecurityGroup", group["id"])["rules"]] == ids


def test_a_push_outlasts_a_broker_that_is_down(cloud, agent, monkeypatch):
    ear, rule = agent.watch("SecurityGroupRule"), new_rule(cloud, new_group(cloud))
    ear.take()

    def fail(*arguments, **options):
        raise ServiceUnavailable("down")

    with monkeypatch.context() as patch:
        patch.setattr(cloud.core.bus, "cast", fail)
        cloud.call("DELETE", f"security-group-rules/{rule['id']}")
        cloud.drain()
        assert owed(cloud) == 1
    Insides(cloud).skip_waits()
    assert [(event, each["id"]) for event, each in ear.pushes()] == [("deleted", rule["id"])]


def test_address_groups_and_stateless_groups(cloud, agent):
    addresses, group = new_address_group(cloud, "10.1.0.0/24"), new_group(cloud, stateful=False)
    rule = new_rule(cloud, group, remote_address_group_id=addresses["id"])
    [pulled] = agent.bulk_pull("SecurityGroupRule", remote_address_group_id=[addresses["id"]])
    assert (pulled["id"], pulled["remote_address_group_id"]) == (rule["id"], addresses["id"])
    assert agent.pull("SecurityGroup", group["id"])["stateful"] is False
    ear = agent.watch("AddressGroup")
    path = f"address-groups/{addresses['id']}/add_addresses"
    cloud.call("PUT", path, {"addresses": ["10.2.0.0/24"]})
    listed = [each["address"] for each in ear.pushes()[-1][1]["addresses"]]
    assert listed == ["10.1.0.0/24", "10.2.0.0/24"]


def test_networks_and_subnets_are_pushed(cloud, network, agent):
    networks, subnets = agent.watch("Network"), agent.watch("Subnet")
    policy, subnet = new_policy(cloud), cloud.subnet(network, "10.1.0.0/24")
    assert networks.pushes() == []
    cloud.update("network", network, qos_policy_id=policy["id"])
    assert [each["qos_policy_id"] for _, each in networks.pushes()] == [policy["id"]]
    assert [each["cidr"] for _, each in subnets.pushes()] == [subnet["cidr"]]
    cloud.delete("network", network)
    assert networks.pushes() == [("deleted", {"@": "Network 1.3", "id": network["id"]})]


@pytest.mark.parametrize("program", ["openvswitch", "linuxbridge", "sriov-nic", "l3"])
def test_a_qos_policy_reaches_each_agent_that_may_enforce_it(cloud, program):
    agent = Agent(cloud, program).start()
    ear, policy = agent.watch("QosPolicy"), new_policy(cloud)
    pulled = agent.pull("QosPolicy", policy["id"])
    assert ear.pushes()[-1] == ("updated", pulled)
    assert {rule["@"]: rule.get("max_kbps") for rule in pulled["rules"]} == {
        "QosBandwidthLimitRule 1.5": 1000,
        "QosDscpMarkingRule 1.5": None,
        "QosMinimumBandwidthRule 1.5": None,
        "QosMinimumPacketRateRule 1.5": None,
    }


def test_trunks(full_cloud):
    agent = Agent(cloud := full_cloud, "openvswitch").start()
    parent, first, second = (cloud.port() for _ in range(3))
    trunks, subports = agent.watch("Trunk"), agent.watch("SubPort")
    assert agent.pull("Trunk", parent["id"]) is None
    trunk = cloud.create("trunk", port_id=parent["id"], sub_ports=[tagged(first, 5)])
    cloud.update("port", parent, {"binding:host_id": "a"})
    assert [(event, each["id"]) for event, each in trunks.pushes()] == [("created", trunk["id"])]
    [subport] = agent.pull("Trunk", parent["id"])["sub_ports"]
    assert subport == {"@": "SubPort 1.0", "trunk_id": trunk["id"], **tagged(first, 5)}

    def ask(method, **arguments):
        return cloud.core.bus.call(None, "trunk", method, arguments, namespace="trunk")

    [bound] = ask("update_subport_bindings", subports=[subport])[trunk["id"]]
    assert (bound["mac_address"], bound["binding:vif_type"]) == (first["mac_address"], "ovs")
    ask("update_trunk_status", trunk_id=trunk["id"], status="DEGRADED")
    assert cloud.show("trunk", trunk)["status"] == "DEGRADED"
    cloud.request("PUT", f"trunks/{trunk['id']}/add_subports", {"sub_ports": [tagged(second, 6)]})
    cloud.request("PUT", f"trunks/{trunk['id']}/remove_subports", {"sub_ports": [tagged(first, 5)]})
    steps = [(event, each["segmentation_id"]) for event, each in subports.pushes()]
    assert steps == [("created", 6), ("deleted", 5)]


def test_what_the_server_does_not_have_is_not_there(start):
    agent = Agent(start(), "hyperv").start()
    agent.versions["Log"] = "1.0"
    assert agent.pull("Trunk", MISSING) is None
    assert agent.pull("QosPolicy", MISSING) is None
    assert agent.bulk_pull("Log") == []
