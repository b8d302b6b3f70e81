"""Requests that schemathesis makes from /openapi.json get no 500, and the replies that it promises.

OPENAPI_EXAMPLES and OPENAPI_SEED make a longer or another run.
"""

import collections
import os

import hypothesis
import pytest
import schemathesis
from schemathesis.checks import not_a_server_error
from schemathesis.specs.openapi.checks import (
    content_type_conformance,
    response_schema_conformance,
    status_code_conformance,
)

EXAMPLES = int(os.environ.get("OPENAPI_EXAMPLES", "4"))
SEED = int(os.environ.get("OPENAPI_SEED", "1"))
INVALID = schemathesis.GenerationMode.NEGATIVE
CHECKS = [
    not_a_server_error,
    status_code_conformance,
    content_type_conformance,
    response_schema_conformance,
]


def populate(cloud):
    """One resource of each kind. Returns their ids, by the last word of their paths."""
    ids = {}

    def make(path, kind, **attributes):
        made = cloud.call("POST", path, {kind: attributes})["id"]
        ids[path.rpartition("/")[2]] = ids[f"{kind}_id"] = made
        return made

    public = make("networks", "network", **{"router:external": True})
    cloud.subnet({"id": public}, "203.0.113.0/24")
    network = make("networks", "network")
    subnet = make("subnets", "subnet", network_id=network, cidr="192.0.2.0/24", ip_version=4)
    make("subnetpools", "subnetpool", prefixes=["10.0.0.0/8"])
    router = make("routers", "router", external_gateway_info={"network_id": public})
    cloud.call("PUT", f"routers/{router}/add_router_interface", {"subnet_id": subnet})
    port = make("ports", "port", network_id=network, dns_name="one")
    make("trunks", "trunk", port_id=port)
    floating = make("floatingips", "floatingip", floating_network_id=public)
    forwarded = {"internal_port_id": port, "internal_port": 22, "external_port": 22}
    address = cloud.show("port", {"id": port})["fixed_ips"][0]["ip_address"]
    path = f"floatingips/{floating}/port_forwardings"
    make(path, "port_forwarding", protocol="tcp", internal_ip_address=address, **forwarded)
    group = make("security-groups", "security_group")
    make(
        "security-group-rules", "security_group_rule", security_group_id=group, direction="ingress"
    )
    make("default-security-group-rules", "default_security_group_rule", direction="ingress")
    make("address-groups", "address_group", addresses=["192.0.2.0/24"])
    shared = {"object_type": "network", "action": "access_as_shared", "target_tenant": "blue"}
    make("rbac-policies", "rbac_policy", object_id=network, **shared)
    ids["qos_policy_id"] = make("qos/policies", "policy")
    for rule, values in {
        "bandwidth_limit_rule": {"max_kbps": 10},
        "dscp_marking_rule": {"dscp_mark": 8},
        "minimum_bandwidth_rule": {"min_kbps": 1},
        "minimum_packet_rate_rule": {"min_kpps": 1},
    }.items():
        make(f"qos/policies/{ids['policies']}/{rule}s", rule, **values)
    make("fwaas/firewall_rules", "firewall_rule", protocol="tcp", source_port="1:2")
    make("fwaas/firewall_policies", "firewall_policy")
    make("fwaas/firewall_groups", "firewall_group")
    rack = make("racks", "rack")
    slot = make(f"racks/{rack}/slots", "slot")
    make(f"racks/{rack}/slots/{slot}/cables", "cable")
    cloud.agent("one")
    ids["agents"] = cloud.search("agent")[0]["id"]
    return ids


def with_real_ids(value, ids):
    """A made-up id would end nearly every request at a 404."""
    if isinstance(value, list):
        return [with_real_ids(each, ids) for each in value]
    if isinstance(value, dict):
        return {
            key: ids[key] if key in ids and key.endswith("_id") else with_real_ids(each, ids)
            for key, each in value.items()
        }
    return value


@pytest.mark.timeout(0 if EXAMPLES > 4 else 600)
def test_replies_are_as_described(cloud):
    ids = populate(cloud)
    schema = schemathesis.openapi.from_wsgi("/openapi.json", cloud._server.app)
    statuses, failures = collections.Counter(), []

    def exercise(operation):
        collection = operation.path.partition("/{id}")[0].rpartition("/")[2]
        known = ids | ({"id": ids[collection]} if collection in ids else {})

        @hypothesis.seed(SEED)
        @hypothesis.settings(
            max_examples=EXAMPLES,
            database=None,
            deadline=None,
            phases=[hypothesis.Phase.generate],
            suppress_health_check=list(hypothesis.HealthCheck),
        )
        @hypothesis.given(operation.as_strategy() | operation.as_strategy(generation_mode=INVALID))
        def send(case):
            case.path_parameters = {k: known.get(k, v) for k, v in case.path_parameters.items()}
            case.body = with_real_ids(case.body, ids)
            if case.body:
                # A made-up revision would end an update at a 412.
                case.headers.pop("If-Match", None)
            response = case.call()
            statuses[response.status_code] += 1
            try:
                case.validate_response(response, checks=CHECKS)
            except schemathesis.errors.FailureGroup as group:
                failures.extend(f"{operation.label}: {each}" for each in group.exceptions)

        send()

    # Lists come after the writes, so that they show what those stored. Parts go before the whole.
    order = ["post", "put", "get", "delete"]
    operations = [each.ok() for each in schema.get_all_operations()]
    for operation in sorted(operations, key=lambda o: (order.index(o.method), -len(o.path))):
        exercise(operation)

    print(len(operations), "operations", sorted(statuses.items()))
    assert not failures, "\n\n".join(dict.fromkeys(failures))
    assert statuses[200] + statuses[201] + statuses[204] > len(operations)
