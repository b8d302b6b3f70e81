"""Who may use QoS and the DHCP scheduler."""

QOS = "[DEFAULT]\nservice_plugins = qos\n[ml2]\nextension_drivers = qos\n"


def test_admins_write_qos_policies_and_projects_use_their_own_and_shared_ones(start_tenants):
    tenants = start_tenants(QOS)
    admin, red = tenants.admin, tenants.red
    own, shared, hidden = (
        admin.call("POST", "qos/policies", {"policy": attributes})["id"]
        for attributes in ({"project_id": red.project_id}, {"shared": True}, {})
    )
    assert {each["id"] for each in red.call("GET", "qos/policies")} == {own, shared}
    assert red.request("POST", "qos/policies", {"policy": {}}).status == 403
    rules = f"qos/policies/{own}/dscp_marking_rules"
    body = {"dscp_marking_rule": {"dscp_mark": 8}}
    assert red.request("POST", rules, body).status == 403
    rule = admin.call("POST", rules, body)
    assert red.call("GET", rules) == [red.call("GET", f"{rules}/{rule['id']}")] == [rule]
    assert red.request("DELETE", f"{rules}/{rule['id']}").status == 403
    assert tenants.blue.request("GET", rules).status == 404
    assert red.port(red.network(qos_policy_id=shared), qos_policy_id=own)["qos_policy_id"] == own
    refused = red.request("POST", "networks", {"network": {"qos_policy_id": hidden}})
    assert refused.error == (404, "QosPolicyNotFound")
    assert red.request("GET", "qos/rule-types").status == 200
    assert red.request("GET", "qos/rule-types/dscp_marking").status == 403


def test_only_admins_see_which_agent_serves_a_network(tenants):
    tenants.cloud.heartbeat("h1", "DHCP agent")
    tenants.red.subnet(network := tenants.red.network())
    path = f"networks/{network['id']}/dhcp-agents"
    assert tenants.red.request("GET", path).status == 403
    [agent] = tenants.admin.call("GET", path)
    hosted = f"agents/{agent['id']}/dhcp-networks/{network['id']}"
    assert tenants.red.request("DELETE", hosted).status == 404
    assert tenants.admin.request("DELETE", hosted).status == 204


def test_a_qos_policys_tags_have_two_paths(start_tenants):
    admin = start_tenants("service_plugins = qos\n[ml2]\nextension_drivers = qos\n").admin
    policy_id = admin.call("POST", "qos/policies", {"policy": {}})["id"]
    admin.call("PUT", f"policies/{policy_id}/tags", {"tags": ["red"]})
    assert admin.call("GET", f"qos/policies/{policy_id}/tags") == ["red"]
