import threading

import pytest

from ml2core.rest import monitoring
from ml2drivers.type.vlan import VlanTypeDriver
from tests.recorder import Recorder

from .support import DOWN, VLAN_100, catch_up, metric, only_sqlite


def test_healthcheck(cloud):
    reply = cloud.request("GET", "/healthcheck")
    assert (reply.status, reply.body) == (200, "OK")
    assert cloud.request("HEAD", "/healthcheck").status == 200


@only_sqlite
@pytest.mark.filterwarnings("ignore:Unknown REQUEST_METHOD")
def test_requests_are_counted_by_route_whatever_clients_invent(cloud):
    for number in range(3):
        cloud.request("GET", f"ports/{number}")
        cloud.request("GET", f"/nothing/{number}")
    cloud.request("PROPFIND", "ports")
    count = "ml2_request_duration_seconds_count"
    assert metric(cloud, count, method="GET", route="/v2.0/ports/{id}", status="404") == 3
    assert metric(cloud, count, route="unknown") == 3
    assert metric(cloud, count, method="other") == 1
    assert metric(cloud, "ml2_request_duration_seconds_bucket", route="unknown", le="+Inf") == 3


def test_hooks_backlog_and_pools(start):
    a = Recorder(delete_network_postcommit=DOWN)
    cloud = start(a=a, b=Recorder())
    cloud.delete("network", cloud.network(VLAN_100))
    hook, pool = {"hook": "delete_network_postcommit"}, {"physical_network": "physnet1"}
    assert metric(cloud, "ml2_hook_failures_total", driver="a", **hook) == 1
    assert metric(cloud, "ml2_hook_failures_total", driver="b") == 0
    assert [metric(cloud, "ml2_journal_backlog", driver=name) for name in "ab"] == [1, 0]
    assert 0 < metric(cloud, "ml2_journal_backlog_age_seconds", driver="a") < 180
    assert metric(cloud, "ml2_segment_pool_size", **pool) == 100
    assert metric(cloud, "ml2_segment_pool_used", **pool) == 1
    catch_up(cloud, a)
    assert metric(cloud, "ml2_hook_duration_seconds_count", driver="a", **hook) == 2
    assert metric(cloud, "ml2_journal_backlog") == metric(cloud, "ml2_segment_pool_used") == 0


@only_sqlite
def test_a_broken_type_driver_costs_only_its_own_figures(start):
    cloud = start(vlan=type("Broken", (VlanTypeDriver,), {"get_pool_usage": lambda _: 1 / 0})())
    assert metric(cloud, "ml2_segment_pool_size", network_type="vlan") is None
    assert metric(cloud, "ml2_segment_pool_size", network_type="vxlan") > 0


@only_sqlite
def test_a_hung_type_driver_does_not_fail_the_healthcheck(start, monkeypatch):
    go_on = threading.Event()
    hung = type("Hung", (VlanTypeDriver,), {"get_pool_usage": lambda _: go_on.wait(60) and []})
    cloud = start(vlan=hung())
    try:
        with monkeypatch.context() as patch:
            patch.setattr(monitoring, "_PATIENCE_SECONDS", 0.1)
            for _ in range(8):
                assert cloud.request("GET", "/metrics").status == 200
        assert cloud.request("GET", "/healthcheck").status == 200
    finally:
        go_on.set()
