import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest

from ml2core.api import ConfigError
from tests.statements import counting

SERVICE = "[DEFAULT]\nservice_plugins = qos\n"
DRIVER = "[ml2]\nextension_drivers = port_security,qos\n"
POLICIES = "qos/policies"


@pytest.fixture
def cloud(start):
    return start(SERVICE + DRIVER)


def new_policy(cloud, **attributes):
    return cloud.call("POST", POLICIES, {"policy": attributes})


def path(policy):
    return f"{POLICIES}/{policy['id']}"


def post_rule(cloud, policy, kind, **attributes):
    return cloud.request("POST", f"{path(policy)}/{kind}_rules", {f"{kind}_rule": attributes})


@pytest.mark.parametrize("database", ["sqlite"], indirect=True)
def test_the_service_needs_the_extension_driver_and_not_the_reverse(start):
    with pytest.raises(ConfigError, match=r"extension_drivers is 'port_security'.*qos"):
        start(SERVICE)
    cloud = start(DRIVER)
    assert "qos_policy_id" not in cloud.network()
    assert cloud.request("GET", "extensions/qos").status == 404


def test_a_policy_lists_its_rules_and_takes_them_along(cloud):
    policy, other = new_policy(cloud), new_policy(cloud)
    post_rule(cloud, policy, "dscp_marking", dscp_mark="26")
    rules = f"{path(policy)}/bandwidth_limit_rules"
    rule = cloud.call("POST", rules, {"bandwidth_limit_rule": {"max_kbps": 1000}})
    assert (rule["direction"], rule["max_burst_kbps"]) == ("egress", 0)
    rule = cloud.call("PUT", f"{rules}/{rule['id']}", {"bandwidth_limit_rule": {"max_kbps": 9}})
    assert cloud.call("GET", f"{rules}?max_kbps=9") == [rule]
    shown = cloud.call("GET", path(policy))
    assert (shown["revision_number"], shown["rules"][1]) == (3, rule | {"type": "bandwidth_limit"})
    elsewhere = cloud.request("DELETE", f"{path(other)}/bandwidth_limit_rules/{rule['id']}")
    assert elsewhere.error == (404, "QosRuleNotFound")
    cloud.call("DELETE", f"{rules}/{rule['id']}")
    assert [each["dscp_mark"] for each in cloud.call("GET", path(policy))["rules"]] == [26]
    cloud.call("DELETE", path(policy))
    assert cloud.request("GET", rules).error == (404, "QosPolicyNotFound")


def test_rules_that_are_bad_or_contradict_others_are_refused(cloud):
    policy = new_policy(cloud)
    assert post_rule(cloud, policy, "bandwidth_limit", max_kbps=100).status == 201
    for kind, attributes, error in [
        ("bandwidth_limit", {}, (400, "HTTPBadRequest")),
        ("bandwidth_limit", {"max_kbps": 2**31}, (400, "HTTPBadRequest")),
        ("dscp_marking", {"dscp_mark": 7}, (400, "HTTPBadRequest")),
        ("bandwidth_limit", {"max_kbps": 5}, (409, "QoSRulesConflict")),
        ("minimum_bandwidth", {"min_kbps": 101}, (409, "QoSRuleParameterConflict")),
    ]:
        assert post_rule(cloud, policy, kind, **attributes).error == error
    made = post_rule(cloud, policy, "minimum_bandwidth", min_kbps=101, direction="ingress")
    rule = f"{path(policy)}/minimum_bandwidth_rules/{made.body['minimum_bandwidth_rule']['id']}"
    turned = cloud.request("PUT", rule, {"minimum_bandwidth_rule": {"direction": "egress"}})
    assert turned.error == (409, "QoSRuleParameterConflict")
    assert len(cloud.call("GET", path(policy))["rules"]) == 2


def test_rule_types(cloud):
    types = [each["type"] for each in cloud.call("GET", "qos/rule-types?all_rules=true")]
    assert types == ["bandwidth_limit", "dscp_marking", "minimum_bandwidth", "minimum_packet_rate"]
    driver = cloud.call("GET", "qos/rule-types/dscp_marking")["drivers"][0]
    assert 26 in driver["supported_parameters"][0]["parameter_values"]
    assert cloud.request("GET", "qos/rule-types/speed").status == 404


def test_ports_show_their_own_policy_and_their_networks(cloud):
    first, second = (new_policy(cloud)["id"] for _ in range(2))
    network = cloud.network(qos_policy_id=first)
    port, _ = cloud.port(network, qos_policy_id=second), cloud.port(network)
    assert (port["qos_policy_id"], port["qos_network_policy_id"]) == (second, first)
    assert cloud.search("port", f"qos_policy_id={second}") == [port]
    assert cloud.search("port", "qos_policy_id=") == []
    for used in (first, second):
        assert cloud.request("DELETE", f"{POLICIES}/{used}").error == (409, "QosPolicyInUse")
    unknown = {"port": {"qos_policy_id": str(uuid.uuid4())}}
    assert cloud.request("PUT", f"ports/{port['id']}", unknown).error == (404, "QosPolicyNotFound")
    cloud.update("network", network, qos_policy_id=None)
    with counting(cloud) as statements:
        assert cloud.show("port", port)["qos_network_policy_id"] is None
    # The port, and its policy for the resource_request.
    assert len(statements) == 2
    cloud.call("DELETE", f"{POLICIES}/{first}")


def test_a_policy_stays_shared_while_another_project_uses_it(cloud):
    policy = new_policy(cloud, shared=True)
    cloud.network(qos_policy_id=policy["id"])
    theirs = cloud.network(project_id="other", qos_policy_id=policy["id"])
    unshare = ("PUT", path(policy), {"policy": {"shared": False}})
    assert cloud.request(*unshare).error == (409, "QosPolicyInUse")
    cloud.delete("network", theirs)
    assert cloud.request(*unshare).status == 200


def test_a_project_has_one_default_policy_which_new_networks_get(cloud):
    body, other = {"policy": {"is_default": True}}, new_policy(cloud)
    with ThreadPoolExecutor(4) as pool:
        replies = list(pool.map(lambda _: cloud.request("POST", POLICIES, body), range(4)))
    assert sorted(reply.status for reply in replies) == [201, 409, 409, 409]
    assert cloud.request("PUT", path(other), body).error == (409, "QoSPolicyDefaultAlreadyExists")
    [default] = cloud.call("GET", f"{POLICIES}?is_default=true")
    assert cloud.network()["qos_policy_id"] == default["id"]
    assert cloud.network(qos_policy_id=other["id"])["qos_policy_id"] == other["id"]
    assert cloud.network(project_id="other")["qos_policy_id"] is None


def test_what_is_deleted_while_qos_is_off_frees_its_policy(cloud, start):
    policy = new_policy(cloud)
    start().delete("port", cloud.port(qos_policy_id=policy["id"]))
    cloud.call("DELETE", path(policy))


@pytest.mark.parametrize("database", ["sqlite"], indirect=True)
def test_a_new_rule_is_pushed(start, listen):
    cloud = start(SERVICE + DRIVER, background=True)
    policy = new_policy(cloud)
    registry, heard = listen(cloud, "QosPolicy")
    post_rule(cloud, policy, "bandwidth_limit", max_kbps=1000)
    event, pushed = heard.get(timeout=30)
    assert (event, pushed.rules[0]["max_kbps"]) == ("updated", 1000)
    assert registry.pull("QosPolicy", policy["id"]).rules == pushed.rules
