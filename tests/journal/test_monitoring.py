import threading
import time

import pytest

from ml2core.api import ConfigError, ServicePlugin, constants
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


@only_sqlite
@pytest.mark.parametrize(
    ("setting", "without_file", "with_file"),
    [
        ("disable_by_file_path = {}", "OK", "DISABLED BY FILE"),
        ("disable_by_file_paths = 80:/,9696:{}", "OK", "DISABLED BY FILE"),
        ("enable_by_file_paths = /,{}", "FILE PATH MISSING", "OK"),
    ],
)
def test_a_file_drains_a_server_that_goes_on_working(
    start, tmp_path, setting, without_file, with_file
):
    def check(words):
        reply, status = cloud.request("GET", "/healthcheck"), 200 if words == "OK" else 503
        assert (reply.status, reply.body) == (status, words)
        assert cloud.request("HEAD", "/healthcheck").status == status
        assert cloud.network()

    cloud = start(f"[healthcheck]\n{setting.format(file := tmp_path / 'flag')}")
    check(without_file)
    file.touch()
    check(with_file)
    file.unlink()
    check(without_file)


@only_sqlite
@pytest.mark.parametrize(
    ("setting", "statuses"),
    [
        ("allowed_source_ranges = ::1/128,127.0.0.0/8", [200, 200]),
        ("allowed_source_ranges = 192.0.2.0/24", [404, 404]),
        ("ignore_proxied_requests = true", [200, 404]),
    ],
)
def test_who_may_ask_for_the_health(start, setting, statuses):
    cloud, headers = start(f"[healthcheck]\n{setting}"), ({}, {"X-Forwarded-For": "192.0.2.1"})
    assert [cloud.request("GET", "/healthcheck", None, h).status for h in headers] == statuses


@only_sqlite
@pytest.mark.parametrize("option", ["allowed_source_ranges", "disable_by_file_paths"])
def test_a_bad_setting_of_the_healthcheck_is_named(start, option):
    with pytest.raises(ConfigError, match=option):
        start(f"[healthcheck]\n{option} = /drained")


def test_dead_agents_and_failed_bindings(cloud, monkeypatch):
    def figures():
        ovs = {"agent_type": constants.AGENT_TYPE_OVS}
        agents = [metric(cloud, name, **ovs) for name in ("ml2_agents", "ml2_agents_dead")]
        return [*agents, metric(cloud, "ml2_ports_binding_failed")]

    for host in "abc":
        cloud.heartbeat(host)
    cloud.port()
    assert figures() == [3, 0, 0]
    later = time.time() + 100
    monkeypatch.setattr(time, "time", lambda: later)
    cloud.heartbeat("a")
    cloud.update("agent", cloud.search("agent", "host=b")[0], admin_state_up=False)
    port = cloud.port(host="c")
    assert figures() == [2, 1, 1]
    cloud.heartbeat("c")
    cloud.delete("port", port)
    assert figures() == [2, 0, 0]


@only_sqlite
def test_a_broken_service_costs_only_its_own_figures(start):
    broken = type("Broken", (ServicePlugin,), {"get_metrics": lambda _: 1 / 0})()
    cloud = start("[DEFAULT]\nservice_plugins = broken", broken=broken)
    assert metric(cloud, "ml2_database_up") == 1
