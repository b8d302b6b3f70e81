"""How full networks and subnets are."""

import uuid

from tests.access.conftest import identity, start_tenants, tenants  # noqa: F401
from tests.journal.support import metric, only_sqlite
from tests.statements import counting

PATH = "network-ip-availabilities"
POOLS = [{"start": "10.0.0.10", "end": "10.0.0.12"}, {"start": "10.0.0.20", "end": "10.0.0.21"}]


def counts(report):
    return report["total_ips"], report["used_ips"], *report["ip_availability_details"].values()


def take(cloud, network, *hosts):
    return cloud.port(network, fixed_ips=[{"ip_address": f"10.0.0.{each}"} for each in hosts])


def test_pools_and_prefixes_are_counted_apart(cloud):
    network = cloud.network(name="a", project_id="red")
    cloud.subnet(network, "10.0.0.0/24", allocation_pools=POOLS, name="pooled")
    cloud.update("subnet", cloud.subnet(network, "10.0.1.0/28"), allocation_pools=[], name="bare")
    cloud.subnet(network, "fd00::/48", name="huge", gateway_ip="fd00::1", enable_dhcp=False)
    port = take(cloud, network, 10, 13, 21)
    report = cloud.call("GET", f"{PATH}/{network['id']}")
    subnets = {each["subnet_name"]: counts(each) for each in report["subnet_ip_availability"]}
    assert subnets == {
        "pooled": (5, 3, 254, 5, 3, 2),
        "bare": (16, 0, 14, 0, 0, 0),
        "huge": (2**80 - 2, 0, 2**80, 2**80 - 2, 0, 0),
    }
    assert counts(report) == tuple(map(sum, zip(*subnets.values(), strict=True)))
    assert (report["network_name"], report["project_id"]) == ("a", "red")
    assert cloud.call("GET", PATH) == [report]
    cloud.delete("port", port)
    assert cloud.call("GET", f"{PATH}/{network['id']}?fields=used_ips") == {"used_ips": 0}


def test_filters_and_bad_requests(cloud):
    def found(query):
        return {each["network_name"]: each["total_ips"] for each in cloud.call("GET", PATH + query)}

    both, empty = cloud.network(name="both", project_id="red"), cloud.network(name="empty")
    cloud.subnet(both, "10.0.0.0/29")
    cloud.subnet(both, "fd00::/120", gateway_ip="fd00::1", enable_dhcp=False)
    assert found("") == {"both": 259, "empty": 0}
    assert found("?ip_version=4") == {"both": 5}
    assert found("?tenant_id=red") == found("?project_id=red&project_id=blue") == {"both": 259}
    assert found(f"?network_id={empty['id']}") == found("?network_name=empty") == {"empty": 0}
    assert found("?total_ips=0") == {"empty": 0}
    assert cloud.request("GET", f"{PATH}/{uuid.uuid4()}").error == (404, "NetworkNotFound")
    for odd in ("?ip_version=5", "?network_name=%00", "/%00"):
        assert cloud.request("GET", PATH + odd).status in (400, 404)


@only_sqlite
def test_a_list_takes_three_statements(cloud):
    for _ in range(5):
        cloud.port()
    with counting(cloud) as statements:
        assert len(cloud.call("GET", PATH)) == 5
    assert len(statements) == 3


@only_sqlite
def test_it_is_for_admins_and_services(tenants):  # noqa: F811
    path = f"{PATH}/{tenants.red.network()['id']}"
    users = tenants.admin, tenants.user("octavia", "service"), tenants.red
    assert [user.request("GET", path).status for user in users] == [200, 200, 403]


def test_a_wider_policy_shows_only_visible_networks(start_tenants, tmp_path):  # noqa: F811
    (policy := tmp_path / "rules.yaml").write_text("get_network_ip_availability: role:member")
    users = start_tenants(f"[oslo_policy]\npolicy_file = {policy}")
    reds, blues = users.red.network(), users.blue.network()
    assert [each["network_id"] for each in users.red.call("GET", PATH)] == [reds["id"]]
    assert users.red.request("GET", f"{PATH}/{blues['id']}").status == 404


def test_only_a_nearly_full_subnet_has_a_metric(cloud):
    network = cloud.network()
    subnet = cloud.subnet(network, "10.0.0.0/24", allocation_pools=POOLS)
    cloud.update("subnet", cloud.subnet(network, "10.0.1.0/24"), allocation_pools=[])
    cloud.port(network, fixed_ips=[{"ip_address": "10.0.1.9"}])
    take(cloud, network, 10, 11, 12, 99, 100)
    assert metric(cloud, "ml2_subnet_used_ratio") is None
    for host, ratio in ((20, 0.8), (21, 1)):
        take(cloud, network, host)
        assert metric(cloud, "ml2_subnet_used_ratio", subnet_id=subnet["id"]) == ratio
