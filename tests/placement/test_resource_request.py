"""From a minimum-bandwidth rule, by way of Placement, to a binding."""

import urllib.parse
import uuid

import pytest

from tests.statements import counting

from .support import EGRESS, INGRESS, A, B, beat

QOS = """
[DEFAULT]
service_plugins = qos,placement
[ml2]
extension_drivers = qos
[ml2_type_vlan]
network_vlan_ranges = physnet1:100:199,physnet2:200:299
"""
CONFLICT = (409, "QosPlacementAllocationConflict")


def policy_with(cloud, **minimums):
    policy = cloud.call("POST", "qos/policies", {"policy": {}})
    for direction, kbps in minimums.items():
        rule = {"minimum_bandwidth_rule": {"direction": direction, "min_kbps": kbps}}
        cloud.call("POST", f"qos/policies/{policy['id']}/minimum_bandwidth_rules", rule)
    return cloud.call("GET", f"qos/policies/{policy['id']}")


def vlan(cloud, physnet, **more):
    provider = {"provider:network_type": "vlan", "provider:physical_network": physnet}
    return cloud.network(provider, **more)


def group_of(port):
    (group,) = port["resource_request"]["request_groups"]
    return group


def test_a_port_asks_for_its_own_policy_or_else_its_network_s(start):
    cloud = start(QOS)
    both = policy_with(cloud, egress=10, ingress=20)
    network = vlan(cloud, "physnet2", qos_policy_id=both["id"])
    port = cloud.port(network, {"binding:vnic_type": "smart-nic"})
    rule_ids = ":".join(rule["id"] for rule in both["rules"])
    group = {
        "id": str(uuid.uuid5(uuid.UUID(port["id"]), rule_ids)),
        "required": ["CUSTOM_PHYSNET_PHYSNET2", "CUSTOM_VNIC_TYPE_SMART_NIC"],
        "resources": {EGRESS: 10, INGRESS: 20},
    }
    assert port["resource_request"] == {"request_groups": [group], "same_subtree": [group["id"]]}
    assert group_of(*cloud.search("port")) == group
    for asks_nothing in (policy_with(cloud), policy_with(cloud, egress=0)):
        updated = cloud.update("port", port, qos_policy_id=asks_nothing["id"])
        assert updated["resource_request"] is None
    assert cloud.port()["resource_request"] is None
    tunnelled = cloud.port(qos_policy_id=both["id"])
    assert group_of(tunnelled)["required"][0] == "CUSTOM_NETWORK_TUNNEL_PROVIDER"
    assert (
        cloud.request("PUT", f"ports/{port['id']}", {"port": {"resource_request": {}}}).status
        == 400
    )


def test_a_list_takes_three_statements(start):
    cloud = start(QOS)
    for kbps in range(1, 5):
        cloud.port(qos_policy_id=policy_with(cloud, egress=kbps)["id"])
    with counting(cloud) as statements:
        assert all(port["resource_request"] for port in cloud.search("port"))
    assert len(statements) == 3


def test_an_allocated_port_is_never_promised_more(start):
    cloud = start(QOS)
    small, large = policy_with(cloud, egress=10), policy_with(cloud, egress=20)
    network = cloud.network(qos_policy_id=small["id"])
    port = cloud.port(network, {"binding:profile": {"allocation": {"g": str(uuid.uuid4())}}})
    rule = f"qos/policies/{small['id']}/minimum_bandwidth_rules/{small['rules'][0]['id']}"
    raising = [
        (f"ports/{port['id']}", {"port": {"qos_policy_id": large["id"]}}),
        (f"networks/{network['id']}", {"network": {"qos_policy_id": large["id"]}}),
        (rule, {"minimum_bandwidth_rule": {"min_kbps": 11}}),
    ]
    assert [cloud.request("PUT", *each).error for each in raising] == [CONFLICT] * 3
    cloud.call("PUT", rule, {"minimum_bandwidth_rule": {"min_kbps": 9}})
    assert group_of(cloud.show("port", port))["resources"] == {EGRESS: 9}
    cloud.update("port", port, {"binding:profile": {}})
    assert [cloud.request("PUT", *each).status for each in raising] == [200] * 3


def test_a_server_s_minimum_stays_unless_placement_can_follow(start):
    cloud = start(QOS)
    policy, lower = policy_with(cloud, egress=10), policy_with(cloud, egress=5)
    server = {"device_owner": "compute:nova", "device_id": str(uuid.uuid4())}
    profile = {"binding:profile": {"allocation": {"g": str(uuid.uuid4())}}}
    port = cloud.port(None, server | profile, qos_policy_id=policy["id"])
    rules = f"qos/policies/{policy['id']}/minimum_bandwidth_rules"
    rule = f"{rules}/{policy['rules'][0]['id']}"
    for request in (
        ("PUT", rule, {"minimum_bandwidth_rule": {"min_kbps": 9}}),
        ("DELETE", rule),
        ("POST", rules, {"minimum_bandwidth_rule": {"min_kbps": 0, "direction": "ingress"}}),
        ("PUT", f"ports/{port['id']}", {"port": {"qos_policy_id": lower["id"]}}),
    ):
        assert (reply := cloud.request(*request)).error == CONFLICT
    assert "Fill in [placement]" in reply.message
    limit = {"bandwidth_limit_rule": {"max_kbps": 20}}
    cloud.call("POST", f"qos/policies/{policy['id']}/bandwidth_limit_rules", limit)
    assert cloud.show("port", port) == port


@pytest.mark.external
def test_the_request_finds_the_right_device_and_the_port_binds_there(serve, placement):
    cloud = serve(QOS)
    assert beat(cloud)

    def candidates(physnet, **minimums):
        port = cloud.port(vlan(cloud, physnet), qos_policy_id=policy_with(cloud, **minimums)["id"])
        group = group_of(port)
        query = {
            f"resources{group['id']}": ",".join(f"{k}:{n}" for k, n in group["resources"].items()),
            f"required{group['id']}": ",".join(group["required"]),
        }
        found = placement.call("GET", f"/allocation_candidates?{urllib.parse.urlencode(query)}")
        return port, [each["mappings"][group["id"]][0] for each in found["allocation_requests"]]

    ids = {name: provider["uuid"] for name, provider in placement.providers().items()}
    assert candidates("physnet1", egress=1000, ingress=2000)[1] == [ids[A]]
    assert candidates("physnet1", egress=1001)[1] == []
    assert candidates("physnet2", ingress=1)[1] == []
    port, found = candidates("physnet2", egress=1000)
    assert found == [ids[B]]
    profile = {"allocation": {group_of(port)["id"]: found[0]}}
    bound = cloud.update("port", port, {"binding:host_id": "compute1", "binding:profile": profile})
    assert bound["binding:vif_type"] == "ovs"


def add_packet_rate(cloud, policy, direction, kpps):
    rule = {"minimum_packet_rate_rule": {"direction": direction, "min_kpps": kpps}}
    return cloud.request("POST", f"qos/policies/{policy['id']}/minimum_packet_rate_rules", rule)


def test_a_packet_rate_is_a_group_of_its_own(start):
    cloud = start(QOS)
    policy = policy_with(cloud, egress=10)
    add_packet_rate(cloud, policy, "any", 5)
    assert add_packet_rate(cloud, policy, "egress", 5).error == (409, "QoSRuleParameterConflict")
    request = cloud.port(vlan(cloud, "physnet1"), qos_policy_id=policy["id"])["resource_request"]
    bandwidth, packets = request["request_groups"]
    assert request["same_subtree"] == [bandwidth["id"], packets["id"]]
    assert packets["resources"] == {"NET_PACKET_RATE_KILOPACKET_PER_SEC": 5}
    assert packets["required"] == ["CUSTOM_VNIC_TYPE_NORMAL"]


def test_an_allocated_packet_rate_cannot_change(start):
    cloud = start(QOS)
    first, same, higher, with_bandwidth = policies = [
        *(policy_with(cloud) for _ in range(3)),
        policy_with(cloud, egress=10),
    ]
    for policy, kpps in zip(policies, (5, 5, 6, 5), strict=True):
        add_packet_rate(cloud, policy, "egress", kpps)
    port, provider = cloud.port(qos_policy_id=first["id"]), str(uuid.uuid4())
    cloud.update(
        "port", port, {"binding:profile": {"allocation": {group_of(port)["id"]: provider}}}
    )
    for policy in (higher, with_bandwidth):
        body = {"port": {"qos_policy_id": policy["id"]}}
        assert cloud.request("PUT", f"ports/{port['id']}", body).error == CONFLICT
    assert add_packet_rate(cloud, first, "ingress", 1).error == CONFLICT
    port = cloud.update("port", port, qos_policy_id=same["id"])
    assert port["binding:profile"] == {"allocation": {group_of(port)["id"]: provider}}
