import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.statements import counting

OFF = "[securitygroup]\nenable_security_group = false\n"
GROUPS, RULES = "security-groups", "security-group-rules"


def new_group(cloud, **attributes):
    return cloud.call("POST", GROUPS, {"security_group": attributes})


def show(cloud, group):
    return cloud.call("GET", f"{GROUPS}/{group['id']}")


def post_rule(cloud, group, **attributes):
    rule = {"security_group_id": group["id"], "direction": "ingress"} | attributes
    return cloud.request("POST", RULES, {"security_group_rule": rule})


def new_rule(cloud, group, **attributes):
    return post_rule(cloud, group, **attributes).body["security_group_rule"]


def put_port(cloud, port, **attributes):
    return cloud.request("PUT", f"ports/{port['id']}", {"port": attributes})


def test_a_project_finds_its_default_group_and_cannot_imitate_it(cloud):
    (default,) = cloud.call("GET", GROUPS)
    rules = default["security_group_rules"]
    assert {(r["direction"], r["ethertype"], r["remote_group_id"]) for r in rules} == {
        (direction, ethertype, remote)
        for direction, remote in (("egress", None), ("ingress", default["id"]))
        for ethertype in ("IPv4", "IPv6")
    }
    other = new_group(cloud, name="web")
    assert [rule["direction"] for rule in other["security_group_rules"]] == ["egress"] * 2
    for method, path, name, error in [
        ("POST", GROUPS, "Default", "SecurityGroupDefaultAlreadyExists"),
        ("PUT", f"{GROUPS}/{other['id']}", "default", "SecurityGroupDefaultAlreadyExists"),
        ("PUT", f"{GROUPS}/{default['id']}", "mine", "SecurityGroupCannotUpdateDefault"),
    ]:
        assert cloud.request(method, path, {"security_group": {"name": name}}).error == (409, error)
    cloud.call("DELETE", f"{GROUPS}/{default['id']}")
    assert cloud.port()["security_groups"] not in ([], [default["id"]])


def test_two_servers_make_one_default_group(start):
    servers = [start(), start()]
    networks = [servers[0].network() for _ in range(8)]
    for project in "abc":
        with ThreadPoolExecutor(8) as pool:
            made = [
                pool.submit(servers[n % 2].port, network, project_id=project)
                for n, network in enumerate(networks)
            ]
        (default,) = servers[0].call("GET", f"{GROUPS}?project_id={project}")
        assert [each.result()["security_groups"] for each in made] == [[default["id"]]] * 8


def test_bad_rules_get_neutrons_errors(cloud):
    group = new_group(cloud)
    tcp, icmp = {"protocol": "tcp"}, {"protocol": "icmp"}
    for attributes, error in [
        ({"protocol": "nope"}, "SecurityGroupRuleInvalidProtocol"),
        ({"protocol": 256}, "SecurityGroupRuleInvalidProtocol"),
        ({"protocol": ["tcp"]}, "SecurityGroupRuleInvalidProtocol"),
        ({"protocol": "icmpv6"}, "SecurityGroupEthertypeConflictWithProtocol"),
        ({"ethertype": "arp"}, "SecurityGroupRuleInvalidEtherType"),
        ({"direction": "up"}, "HTTPBadRequest"),
        ({"port_range_min": 1}, "SecurityGroupProtocolRequiredWithPorts"),
        ({"protocol": "gre", "port_range_min": 1}, "SecurityGroupInvalidProtocolForPort"),
        (tcp | {"port_range_min": 0, "port_range_max": 9}, "SecurityGroupInvalidPortValue"),
        (tcp | {"port_range_min": 1, "port_range_max": 65536}, "SecurityGroupInvalidPortValue"),
        (tcp | {"port_range_min": 9, "port_range_max": 8}, "SecurityGroupInvalidPortRange"),
        (tcp | {"port_range_min": 9}, "SecurityGroupInvalidPortRange"),
        (icmp | {"port_range_max": 0}, "SecurityGroupMissingIcmpType"),
        (icmp | {"port_range_min": 256}, "SecurityGroupInvalidIcmpValue"),
        ({"remote_ip_prefix": "256"}, "InvalidCIDR"),
        ({"remote_ip_prefix": 7}, "InvalidCIDR"),
        ({"remote_ip_prefix": "fe80::1%x", "ethertype": "IPv6"}, "InvalidCIDR"),
        ({"remote_ip_prefix": "::/0"}, "SecurityGroupRuleParameterConflict"),
        (
            {"remote_ip_prefix": "10.0.0.0/8", "remote_group_id": group["id"]},
            "SecurityGroupMultipleRemoteEntites",
        ),
    ]:
        assert post_rule(cloud, group, **attributes).error == (400, error), attributes
    for key in ("security_group_id", "remote_group_id"):
        assert post_rule(cloud, group, **{key: "x"}).error == (404, "SecurityGroupNotFound")
    assert show(cloud, group) == group


@pytest.mark.parametrize("protocol", [None, "tcp", "icmp", "gre"])
def test_every_port_is_no_range_whatever_the_protocol(cloud, protocol):
    every_port = {"port_range_min": 1, "port_range_max": 65535}
    rule = new_rule(cloud, new_group(cloud), protocol=protocol, **every_port)
    assert (rule["port_range_min"], rule["port_range_max"]) == (None, None)


def test_a_rule_is_normalised_and_exists_once_however_it_is_spelt(cloud):
    group = new_group(cloud)
    rule = new_rule(cloud, group, protocol="TCP", remote_ip_prefix="10.1.1.7/24")
    assert (rule["protocol"], rule["remote_ip_prefix"]) == ("tcp", "10.1.1.7/24")
    assert rule["normalized_cidr"] == "10.1.1.0/24"
    assert new_rule(cloud, group, protocol="icmp", ethertype="ipv6")["protocol"] == "ipv6-icmp"
    every_port = {"port_range_min": 1, "port_range_max": 65535}
    again = post_rule(cloud, group, protocol=6, remote_ip_prefix="10.1.1.7/24", **every_port)
    assert again.error == (409, "SecurityGroupRuleExists")
    assert again.message.endswith(f"Rule id is {rule['id']}.")
    assert post_rule(cloud, group, direction="egress", remote_ip_prefix="0.0.0.0/0").status == 409
    assert cloud.call("GET", f"{RULES}?protocol=TCP") == [rule]
    assert rule in show(cloud, group)["security_group_rules"]
    cloud.call("DELETE", f"{RULES}/{rule['id']}")
    assert rule not in show(cloud, group)["security_group_rules"]
    assert show(cloud, group)["revision_number"] == 4
    assert cloud.request("GET", f"{RULES}/{rule['id']}").error == (404, "SecurityGroupRuleNotFound")


def test_a_bulk_of_rules_is_all_or_nothing(cloud):
    group, other = new_group(cloud), new_group(cloud)
    tcp = {"security_group_id": group["id"], "direction": "ingress", "protocol": "tcp"}

    def post(**second):
        return cloud.request("POST", RULES, {"security_group_rules": [tcp, tcp | second]})

    assert post(protocol=6).error == (409, "DuplicateSecurityGroupRuleInPost")
    assert post(security_group_id=other["id"]).error == (400, "SecurityGroupNotSingleGroupRules")
    assert show(cloud, group) == group
    assert post(protocol="udp").status == 201
    assert len(show(cloud, group)["security_group_rules"]) == 4


def test_concurrent_rules_are_all_kept_and_none_twice(start):
    servers = [start(), start()]
    group = new_group(servers[0])
    with ThreadPoolExecutor(6) as pool:
        replies = pool.map(
            lambda n: post_rule(servers[n % 2], group, protocol=100 + n // 2), range(12)
        )
    assert sorted(reply.status for reply in replies) == [201] * 6 + [409] * 6
    assert len(show(servers[1], group)["security_group_rules"]) == 8


def test_a_group_goes_once_unused_and_takes_the_rules_that_name_it(cloud):
    group, other = new_group(cloud), new_group(cloud)
    for owner in (group, other):
        new_rule(cloud, owner, remote_group_id=group["id"])
    port, _ = cloud.port(security_groups=[group["id"]]), cloud.port()
    assert cloud.search("port", f"security_groups={group['id']}") == [port]
    assert cloud.request("DELETE", f"{GROUPS}/{group['id']}").error == (409, "SecurityGroupInUse")
    cloud.delete("port", port)
    cloud.call("DELETE", f"{GROUPS}/{group['id']}")
    assert show(cloud, other)["security_group_rules"] == other["security_group_rules"]
    for key in ("security_group_id", "remote_group_id"):
        assert cloud.call("GET", f"{RULES}?{key}={group['id']}") == []


def test_groups_need_port_security(cloud):
    network, ids = cloud.network(), [new_group(cloud)["id"]]
    needed = (400, "PortSecurityAndIPRequiredForSecurityGroups")
    for attributes in ({"port_security_enabled": False}, {"device_owner": "network:dhcp"}):
        assert cloud.port(network, attributes)["security_groups"] == []
        body = {"network_id": network["id"], "security_groups": ids} | attributes
        assert cloud.request("POST", "ports", {"port": body}).error == needed
    assert cloud.port(network, security_groups=None)["security_groups"] == []
    port = cloud.port(network)
    refused = put_port(cloud, port, port_security_enabled=False)
    assert refused.error == (409, "PortSecurityPortHasSecurityGroup")
    assert put_port(cloud, port, security_groups=[str(uuid.uuid4())]).status == 404
    assert put_port(cloud, port, port_security_enabled=False, security_groups=[]).status == 200
    assert put_port(cloud, port, security_groups=ids).error == needed
    assert put_port(cloud, port, port_security_enabled=True, security_groups=ids).status == 200


def test_they_can_be_turned_off_and_on_again(start):
    on, off = start(), start(OFF)
    port = on.port()
    assert "security_groups" not in off.show("port", port)
    assert off.request("GET", GROUPS).status == 404
    assert off.request("GET", "extensions/security-group").status == 404
    assert on.show("port", off.port())["security_groups"] == []
    off.delete("port", port)
    on.call("DELETE", f"{GROUPS}/{port['security_groups'][0]}")


def test_they_add_two_statements_to_a_create_and_none_to_a_read(start):
    def costs(cloud, size, **attributes):
        cloud.subnet(network := cloud.network(), "10.0.0.0/16")
        ports = [{"network_id": network["id"]}, {"network_id": network["id"]} | attributes]
        with counting(cloud) as created:
            cloud.call("POST", "ports", {"ports": ports * (size // 2)})
        with counting(cloud) as read:
            cloud.search("port", f"network_id={network['id']}")
        return len(created), len(read)

    on, off = start(), start(OFF)
    ids = [new_group(on)["id"], new_group(on)["id"]]
    # A project's first create reads its quota.
    off.port(off.network())
    create, read = costs(off, 10)
    assert costs(on, 500, security_groups=ids) == costs(on, 10) == (create + 2, read)


@pytest.mark.parametrize("database", ["sqlite"], indirect=True)
def test_agents_hear_of_rules_and_members(start, listen):
    cloud = start(background=True)
    cloud.subnet(network := cloud.network())
    group = new_group(cloud)
    registry, heard = listen(cloud, "SecurityGroup")

    def members_after_a_push():
        event, pushed = heard.get(timeout=30)
        assert (event, pushed.id) == ("updated", group["id"])
        return registry.pull("SecurityGroup", group["id"]).member_addresses

    new_rule(cloud, group, protocol="udp")
    assert [rule["protocol"] for rule in heard.get(timeout=30)[1].rules] == [None, None, 17]
    port = cloud.port(network, security_groups=[group["id"]])
    address = port["fixed_ips"][0]["ip_address"]
    assert members_after_a_push() == [address]
    put_port(cloud, port, allowed_address_pairs=[{"ip_address": "10.9.0.0/16"}])
    assert members_after_a_push() == ["10.9.0.0/16", address]
    put_port(cloud, port, name="no news")
    cloud.delete("port", port)
    assert members_after_a_push() == []
    cloud.call("DELETE", f"{GROUPS}/{group['id']}")
    assert heard.get(timeout=30)[0] == "deleted"
