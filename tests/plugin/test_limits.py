"""No resource grows without end, and one that is too large already can be cut down."""

import pytest

from ml2core.api import RequestContext
from ml2core.engine import limits
from tests.statements import counting


def options(numbers, value="x"):
    return [{"opt_name": f"o{number}", "opt_value": value} for number in numbers]


def put(cloud, port, **body):
    return cloud.request("PUT", f"ports/{port['id']}", {"port": body})


def test_a_list_is_limited_as_merged(cloud):
    port = cloud.port(extra_dhcp_opts=options(range(1000)))
    refused = put(cloud, port, extra_dhcp_opts=options([1000]))
    assert refused.error == (400, "LimitExceeded")
    assert "extra_dhcp_opts" in refused.message
    assert cloud.show("port", port) == port
    assert put(cloud, port, extra_dhcp_opts=options([0], None) + options([1000])).status == 200


def test_what_is_over_the_limits_can_be_read_changed_shrunk_and_deleted(cloud, monkeypatch):
    cloud.heartbeat("h1")
    port = cloud.port(extra_dhcp_opts=options(range(1000)))
    monkeypatch.setattr(limits, "MAX_SET_ITEMS", 500)
    monkeypatch.setattr(limits, "MAX_BYTES", 10_000)
    assert put(cloud, port, extra_dhcp_opts=options([1000])).status == 400
    bound = cloud.update("port", port, {"name": "longer", "binding:host_id": "h1"})
    assert bound["binding:vif_type"] == "ovs"
    assert cloud.core.update_port_status(RequestContext(), port["id"], "ACTIVE")
    shrunk = cloud.update("port", port, extra_dhcp_opts=options(range(100), None))
    assert len(shrunk["extra_dhcp_opts"]) == 900
    cloud.delete("port", port)


@pytest.mark.parametrize(("limit", "value"), [("MAX_KEPT_ITEMS", 10), ("MAX_BYTES", 6000)])
def test_a_list_that_the_server_keeps_is_limited(cloud, monkeypatch, limit, value):
    monkeypatch.setattr(limits, limit, value)
    group = cloud.call("POST", "security-groups", {"security_group": {}})
    rule = {"security_group_id": group["id"], "direction": "ingress"}
    body = {"security_group_rules": [rule | {"protocol": number} for number in range(1, 13)]}
    assert cloud.request("POST", "security-group-rules", body).error == (400, "LimitExceeded")
    assert cloud.call("GET", f"security-groups/{group['id']}") == group


def test_a_bulk_of_rbac_policies_costs_what_a_few_do(cloud):
    def cost(count):
        about = {"object_type": "network", "object_id": cloud.network()["id"]}
        about["action"] = "access_as_shared"
        bulk = [about | {"target_tenant": f"p{number}"} for number in range(count)]
        with counting(cloud) as statements:
            cloud.call("POST", "rbac-policies", {"rbac_policies": bulk})
        twins = {"rbac_policies": [about | {"target_tenant": "twin"}] * 2}
        assert cloud.request("POST", "rbac-policies", twins).error[1] == "DuplicateRbacPolicy"
        return len(statements)

    # A project's first create reads its quota.
    cost(2)
    assert cost(200) == cost(2)
