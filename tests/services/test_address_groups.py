"""Address groups, stateless groups and default rules."""

import uuid

import pytest

from tests.access.conftest import identity, start_tenants, tenants  # noqa: F401
from tests.access.test_sharing import share, unshare

from .test_security_groups import GROUPS, RULES, new_group, new_rule, post_rule, put_port, show

LISTS, DEFAULTS = "address-groups", "default-security-group-rules"


def new_list(cloud, *addresses):
    return cloud.call("POST", LISTS, {"address_group": {"addresses": list(addresses)}})


def edit(cloud, listed, verb, addresses):
    path = f"{LISTS}/{listed['id']}/{verb}_addresses"
    return cloud.request("PUT", path, {"addresses": addresses})


def post_default(cloud, **attributes):
    rule = {"direction": "ingress"} | attributes
    return cloud.request("POST", DEFAULTS, {"default_security_group_rule": rule})


def test_addresses_are_added_and_removed_whole_or_not_at_all(cloud):
    listed = new_list(cloud, "192.0.2.9/24", "192.0.2.0/24", "2001:DB8::1/64")
    assert listed["addresses"] == ["192.0.2.0/24", "2001:db8::/64"]
    for verb, addresses, error in [
        ("add", ["10.0.0.0/8", "192.0.2.7/24"], (400, "AddressesAlreadyExist")),
        ("remove", ["192.0.2.0/24", "10.0.0.1"], (404, "AddressesNotFound")),
        *((verb, [bad], (400, "HTTPBadRequest")) for verb in ("add", "remove") for bad in ("x", 1)),
        ("add", "10.0.0.0/8", (400, "BadRequest")),
    ]:
        assert edit(cloud, listed, verb, addresses).error == error
    assert cloud.call("GET", f"{LISTS}/{listed['id']}") == listed
    edit(cloud, listed, "add", ["10.0.0.1"])
    now = edit(cloud, listed, "remove", ["192.0.2.3/24"]).body["address_group"]
    assert (now["addresses"], now["revision_number"]) == (["10.0.0.1/32", "2001:db8::/64"], 3)
    assert cloud.request("POST", LISTS, {"address_group": {"addresses": ["::1"]}}).status == 400
    replaced = {"address_group": {"addresses": []}}
    assert cloud.request("PUT", f"{LISTS}/{listed['id']}", replaced).status == 400


def test_an_address_group_grows_to_its_limit(cloud):
    many = [f"10.{n // 256}.{n % 256}.0/24" for n in range(10_001)]
    listed = new_list(cloud, *many[:5000])
    assert edit(cloud, listed, "add", many[5000:]).error == (400, "LimitExceeded")
    assert edit(cloud, listed, "add", many[5001:]).status == 200


def test_a_rule_names_one_remote_and_keeps_its_address_group(cloud):
    group, listed, other = new_group(cloud), new_list(cloud), new_list(cloud)
    named = {"remote_address_group_id": listed["id"]}
    for attributes, error in [
        (named | {"remote_ip_prefix": "10.0.0.0/8"}, (400, "SecurityGroupMultipleRemoteEntites")),
        (named | {"remote_group_id": group["id"]}, (400, "SecurityGroupMultipleRemoteEntites")),
        ({"remote_address_group_id": "nothing"}, (404, "AddressGroupNotFound")),
    ]:
        assert post_rule(cloud, group, **attributes).error == error
    rule = new_rule(cloud, group, **named)
    assert post_rule(cloud, group, **named).error == (409, "SecurityGroupRuleExists")
    assert post_rule(cloud, group, remote_address_group_id=other["id"]).status == 201
    assert post_rule(cloud, group).status == 201
    assert cloud.call("GET", f"{RULES}?remote_address_group_id={listed['id']}") == [rule]
    assert cloud.request("DELETE", f"{LISTS}/{listed['id']}").error == (409, "AddressGroupInUse")
    cloud.call("DELETE", f"{GROUPS}/{group['id']}")
    assert cloud.request("DELETE", f"{LISTS}/{listed['id']}").status == 204


def test_a_shared_address_group_can_be_named_but_not_changed(tenants):  # noqa: F811
    red, blue = tenants.red, tenants.blue
    listed, group = new_list(red), new_group(blue)
    assert post_rule(blue, group, remote_address_group_id=listed["id"]).status == 404
    assert edit(blue, listed, "add", ["::/0"]).status == 404
    policy = share(red, "address_group", listed, blue.project_id)
    rule = new_rule(blue, group, remote_address_group_id=listed["id"])
    assert [each["id"] for each in blue.call("GET", LISTS)] == [listed["id"]]
    assert edit(blue, listed, "add", ["::/0"]).status == 403
    renamed = {"address_group": {"name": "mine"}}
    assert blue.request("PUT", f"{LISTS}/{listed['id']}", renamed).status == 404
    assert unshare(red, policy).error == (409, "RbacPolicyInUse")
    blue.call("DELETE", f"{RULES}/{rule['id']}")
    assert unshare(red, policy).status == 204


def test_a_port_has_groups_of_one_sort(cloud):
    def turn(group, stateful):
        body = {"security_group": {"stateful": stateful}}
        return cloud.request("PUT", f"{GROUPS}/{group['id']}", body)

    stateful, stateless = new_group(cloud), new_group(cloud, stateful=False)
    assert cloud.call("GET", f"{GROUPS}?stateful=false") == [stateless]
    both, mixed = [stateful["id"], stateless["id"]], (409, "SecurityGroupConflict")
    port = cloud.port(security_groups=[stateless["id"]])
    assert put_port(cloud, port, security_groups=both).error == mixed
    wanted = {"network_id": port["network_id"], "security_groups": both}
    assert cloud.request("POST", "ports", {"port": wanted}).error == mixed
    assert turn(stateless, True).error == (409, "SecurityGroupInUse")
    assert [turn(group, False).status for group in (stateless, stateful)] == [200, 200]
    assert put_port(cloud, port, security_groups=both).status == 200


@pytest.mark.parametrize("stateful", [True, False])
def test_agents_get_newer_rules_apart_and_hear_of_addresses(start, listen, stateful):
    cloud = start(background=True)
    group, listed = new_group(cloud, stateful=stateful), new_list(cloud, "10.0.0.0/8")
    new_rule(cloud, group, remote_address_group_id=listed["id"])
    cloud.drain()
    registry, heard = listen(cloud, "SecurityGroup")
    edit(cloud, listed, "add", ["fd00::/8"])
    for each in (heard.get(timeout=10)[1], pulled := registry.pull("SecurityGroup", group["id"])):
        apart = each.extensions["extended_rules"]
        assert (len(each.rules), len(apart)) == ((2, 1) if stateful else (0, 3))
    assert pulled.extensions["address_groups"] == {listed["id"]: ["10.0.0.0/8", "fd00::/8"]}


def test_new_groups_get_the_default_rules_of_their_time(cloud):
    def rules(group):
        keys = ("direction", "protocol", "remote_group_id", "remote_address_group_id")
        return {tuple(rule[key] for key in keys) for rule in group["security_group_rules"]}

    old, listed = new_group(cloud), new_list(cloud)
    first = cloud.call("GET", DEFAULTS)
    assert len(first) == 4
    for rule in first:
        cloud.call("DELETE", f"{DEFAULTS}/{rule['id']}")
    assert rules(new_group(cloud)) == set()
    post_default(cloud, protocol="tcp", remote_group_id="PARENT")
    post_default(cloud, protocol="udp", remote_group_id=old["id"])
    only_default = {"used_in_default_sg": True, "used_in_non_default_sg": False}
    post_default(cloud, remote_address_group_id=listed["id"], **only_default)

    new = new_group(cloud, project_id="other")
    assert rules(new) == {("ingress", "tcp", new["id"], None), ("ingress", "udp", old["id"], None)}
    (default,) = cloud.call("GET", f"{GROUPS}?project_id=other&name=default")
    assert rules(default) == {("ingress", None, None, listed["id"])}
    assert show(cloud, old) == old

    cloud.call("DELETE", f"{GROUPS}/{default['id']}")
    assert cloud.request("DELETE", f"{LISTS}/{listed['id']}").error == (409, "AddressGroupInUse")
    cloud.call("DELETE", f"{GROUPS}/{old['id']}")
    assert {rule["protocol"] for rule in cloud.call("GET", DEFAULTS)} == {"tcp", None}


def test_a_default_rule_is_checked_as_any_rule_is(cloud):
    exists = (409, "DefaultSecurityGroupRuleExists")
    for attributes, error in [
        ({"direction": "egress", "remote_ip_prefix": "0.0.0.0/0"}, exists),
        ({"remote_group_id": "PARENT", "used_in_default_sg": True}, exists),
        ({"port_range_min": 1}, (400, "SecurityGroupProtocolRequiredWithPorts")),
        ({"remote_group_id": str(uuid.uuid4())}, (404, "SecurityGroupNotFound")),
        ({"remote_address_group_id": "PARENT"}, (404, "AddressGroupNotFound")),
    ]:
        assert post_default(cloud, **attributes).error == error
    twice = {"default_security_group_rules": [{"direction": "ingress"}] * 2}
    assert cloud.request("POST", DEFAULTS, twice).error == (409, "DuplicateDefaultSgRuleInPost")
    assert post_default(cloud, remote_group_id="PARENT").status == 201


def test_everybody_reads_the_default_rules_and_admins_change_them(tenants):  # noqa: F811
    rule, *_ = tenants.user("red", "reader").call("GET", DEFAULTS)
    assert tenants.red.call("GET", f"{DEFAULTS}/{rule['id']}") == rule
    assert post_default(tenants.red).status == 403
    assert tenants.red.request("DELETE", f"{DEFAULTS}/{rule['id']}").status == 403
    assert post_default(tenants.admin).status == 201
