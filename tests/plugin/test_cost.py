"""What a request costs in SQL statements, with a driver that is owed every call."""

import pytest

from ml2core.api import MechanismDriver, RequestContext
from tests.recorder import Recorder
from tests.statements import counting

# The core's budgets, and two statements more for the journal and for each of these features
# that a default server runs: the message bus and security groups.
EXTRA = 2 * 3
CREATE_BUDGET, BIND_BUDGET, SHOW_BUDGET = 12 + EXTRA, 10 + EXTRA, 3


@pytest.fixture
def cloud(start):
    cloud = start("[ml2]\nmechanism_drivers = openvswitch,linuxbridge,a", a=Recorder())
    # A project's first port is dearer, since it brings the project's defaults into being.
    cloud.port()
    return cloud


def cost(cloud, method, path, body=None):
    with counting(cloud) as statements:
        cloud.call(method, path, body)
    return len(statements)


def test_one_port(cloud):
    cloud.heartbeat("h1")
    cloud.subnet(network := cloud.network(), "10.0.0.0/8")
    port = {"network_id": network["id"], "device_owner": "compute:nova"}
    unbound = cost(cloud, "POST", "ports", {"port": port})
    bound = cost(cloud, "POST", "ports", {"port": port | {"binding:host_id": "h1"}})
    assert unbound <= CREATE_BUDGET
    assert bound - unbound <= BIND_BUDGET
    (made,) = cloud.search("port", "binding:vif_type=ovs")
    assert cost(cloud, "GET", f"ports/{made['id']}") <= SHOW_BUDGET


def test_a_binding_reads_the_agents_and_writes_the_port_once(cloud):
    cloud.heartbeat("h1")
    cloud.subnet(network := cloud.network())
    with counting(cloud) as statements:
        port = cloud.port(network, host="h1")
    assert cloud.core.is_object_blocked(RequestContext(), port["id"], "port")
    for words in ("FROM agents", "UPDATE ports"):
        assert sum(words in statement for statement in statements) == 1


def networks(cloud, count):
    return cloud.call("POST", "networks", {"networks": [{}] * count})


def ports_on_one_network(cloud, count):
    cloud.subnet(network := cloud.network(), "10.0.0.0/8")
    return [{"network_id": network["id"]} for _ in range(count)]


def named_ports(cloud, count):
    return [
        port | {"fixed_ips": [{"ip_address": f"10.1.{n // 200}.{n % 200}"}], "tags": ["a"]}
        for n, port in enumerate(ports_on_one_network(cloud, count))
    ]


def bound_ports(cloud, count):
    cloud.heartbeat("h0")
    return [
        port | {"binding:host_id": f"h{n % 50}", "device_owner": "compute:nova"}
        for n, port in enumerate(ports_on_one_network(cloud, count))
    ]


def subnets_on_many_networks(cloud, count):
    return [
        {"network_id": n["id"], "cidr": "10.0.0.0/24", "ip_version": 4}
        for n in networks(cloud, count)
    ]


def ports_on_many_networks(cloud, count):
    subnets = cloud.call("POST", "subnets", {"subnets": subnets_on_many_networks(cloud, count)})
    return [{"network_id": subnet["network_id"]} for subnet in subnets]


@pytest.mark.parametrize(
    ("collection", "bodies"),
    [
        ("networks", lambda cloud, count: [{}] * count),
        ("subnets", subnets_on_many_networks),
        ("ports", ports_on_one_network),
        ("ports", named_ports),
        ("ports", bound_ports),
        ("ports", ports_on_many_networks),
    ],
)
def test_500_cost_what_10_do(cloud, collection, bodies):
    costs = [
        (
            cost(cloud, "POST", collection, {collection: bodies(cloud, n)}),
            cost(cloud, "GET", collection),
        )
        for n in (10, 500)
    ]
    assert costs[0] == costs[1]
    assert costs[0][1] <= SHOW_BUDGET


def test_a_driver_with_empty_hooks_adds_no_statement(start):
    class Idle(MechanismDriver):
        def create_network_postcommit(self, context):
            """Nothing to do."""

    without = start("[ml2]\nmechanism_drivers =")
    idle, body = start(idle=Idle()), {"network": {}}
    for cloud in (without, idle):
        cloud.network()
    assert cost(idle, "POST", "networks", body) == cost(without, "POST", "networks", body)
