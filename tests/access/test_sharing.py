import pytest


def share(user, kind, resource, target, action="access_as_shared"):
    policy = {"object_type": kind, "object_id": resource["id"], "action": action}
    return user.request(
        "POST", "rbac-policies", {"rbac_policy": policy | {"target_tenant": target}}
    )


def unshare(user, reply):
    return user.request("DELETE", f"rbac-policies/{reply.body['rbac_policy']['id']}")


def test_a_network_is_shared_with_one_project_for_as_long_as_it_uses_it(tenants):
    red, blue, green = tenants.red, tenants.blue, tenants.user("green", "member")
    red.subnet(network := red.network())
    policy = share(red, "network", network, blue.project_id)
    assert [len(user.search("subnet")) for user in (red, blue, green)] == [1, 1, 0]
    assert [user.show("network", network)["shared"] for user in (red, blue)] == [False, True]
    for kind in ("network", "subnet"):
        assert [len(user.search(kind, "shared=true")) for user in (red, blue)] == [0, 1]

    port = blue.port(network)
    assert unshare(red, policy).error == (409, "RbacPolicyInUse")
    assert unshare(blue, policy).status == 404
    blue.delete("port", port)
    assert unshare(red, policy).status == 204
    assert blue.search("network") == []


def test_who_may_share_what(tenants):
    red, blue = tenants.red, tenants.blue
    network = red.network()
    assert share(red, "network", network, "*").status == 403
    assert share(blue, "network", network, blue.project_id).status == 404
    assert share(red, "port", red.port(network), blue.project_id).status == 400
    assert share(red, "network", network, blue.project_id, "access_as_owner").status == 400
    policy = share(red, "network", network, blue.project_id).body["rbac_policy"]
    assert share(red, "network", network, blue.project_id).error == (409, "DuplicateRbacPolicy")
    assert share(blue, "network", network, "green").status == 400
    widen = {"rbac_policy": {"target_tenant": "*"}}
    assert red.request("PUT", f"rbac-policies/{policy['id']}", widen).status == 403


@pytest.mark.parametrize(
    ("flag", "action"), [("shared", "access_as_shared"), ("router:external", "access_as_external")]
)
def test_a_flag_and_its_policy_follow_each_other(tenants, flag, action):
    admin = tenants.admin
    network = admin.network({flag: True})
    (policy,) = admin.call("GET", "rbac-policies")
    assert (policy["action"], policy["target_tenant"]) == (action, "*")
    admin.call("DELETE", f"rbac-policies/{policy['id']}")
    assert (admin.show("network", network)[flag], tenants.red.search("network")) == (False, [])
    share(admin, "network", network, "*", action)
    assert tenants.red.show("network", network)[flag] is True
    admin.update("network", network, {flag: False})
    assert admin.call("GET", "rbac-policies") == []
    share(admin, "network", network, "red", action)
    admin.delete("network", network)
    assert admin.call("GET", "rbac-policies") == []


def test_a_shared_security_group_can_be_used_and_read_but_not_changed(tenants):
    red, blue = tenants.red, tenants.blue
    group = red.call("POST", "security-groups", {"security_group": {"name": "web"}})
    policy = share(red, "security_group", group, blue.project_id)
    blue.port(security_groups=[group["id"]])
    assert len(blue.call("GET", f"security-group-rules?security_group_id={group['id']}")) == 2
    rule = {"security_group_id": group["id"], "direction": "ingress"}
    assert blue.request("POST", "security-group-rules", {"security_group_rule": rule}).status == 403
    assert unshare(red, policy).error == (409, "RbacPolicyInUse")


def test_a_project_finds_the_groups_that_are_shared_with_it_as_nova_does(tenants):
    red, blue, admin = tenants.red, tenants.blue, tenants.admin
    for owner, target in ((red, blue.project_id), (red, "green"), (admin, "*")):
        group = owner.call("POST", "security-groups", {"security_group": {"name": target}})
        share(owner, "security_group", group, target)

    def names(user, shared):
        found = user.call("GET", f"security-groups?shared={shared}&fields=id&fields=name")
        return {each["name"] for each in found}

    assert (names(blue, True), names(blue, False)) == ({"blue", "*"}, {"default"})
    assert (names(red, True), names(red, False)) == ({"*"}, {"default", "blue", "green"})


def test_a_default_subnet_pool_serves_only_those_who_may_see_it(tenants):
    red, admin = tenants.red, tenants.admin
    pool = admin.create("subnetpool", prefixes=["10.0.0.0/8"], is_default=True)
    subnet = {"network_id": red.network()["id"], "ip_version": 4, "use_default_subnetpool": True}
    assert red.request("POST", "subnets", {"subnet": subnet}).status == 400
    share(admin, "subnetpool", pool, red.project_id)
    assert red.create("subnet", subnet)["subnetpool_id"] == pool["id"]


def test_the_default_external_network_stays_open_to_all(tenants):
    admin = tenants.admin
    network = admin.network({"router:external": True}, is_default=True)
    [policy] = admin.call("GET", "rbac-policies")
    path, narrower = f"/v2.0/rbac-policies/{policy['id']}", {"target_tenant": "red"}
    assert admin.request("DELETE", path).error == (409, "RbacPolicyInUse")
    assert admin.request("PUT", path, {"rbac_policy": narrower}).error == (409, "RbacPolicyInUse")
    admin.update("network", network, is_default=False)
    assert admin.request("DELETE", path).status == 204
