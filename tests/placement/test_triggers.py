"""When the real Placement service is asked, and when it is not."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.processes import ServerProcess, eventually

from .support import AGENT, BOTH, EGRESS, INGRESS, A, B, agent_on, beat, report

pytestmark = pytest.mark.external


@pytest.fixture
def synced(serve, placement):
    """A new agent has been synced."""
    cloud = serve()
    assert beat(cloud) is True
    assert [method for method, _ in placement.take_writes()].count("POST") == 3
    return cloud


def test_a_plain_heartbeat_and_a_restart_of_the_server_ask_nothing(synced, serve, placement):
    assert beat(synced) and beat(synced, devices=5)
    synced.close()
    assert beat(serve())
    assert placement.requests == []


def test_start_flag_syncs_once_and_writes_nothing(synced, placement):
    assert beat(synced, started=True)
    assert placement.requests.count(("GET", "/resource_providers?name=compute1")) == 1
    assert placement.take_writes() == []


def test_deleting_the_agent_forces_a_sync(synced, placement):
    placement.edit(A, "inventories", lambda _: {})
    synced.delete("agent", agent_on(synced))
    synced.drain()
    assert placement.requests == []
    assert beat(synced)
    assert len(placement.take_writes()) == 1
    assert placement.totals(A) == {EGRESS: 1000, INGRESS: 2000}


def test_new_values_are_synced_without_start_flag(synced, placement):
    assert beat(synced, BOTH | {"br-b": {"egress": None, "ingress": None}})
    assert len(placement.take_writes()) == 1
    assert placement.totals(B) == {}


def test_a_heartbeat_without_bandwidth_or_a_driver_asks_nothing(serve, placement):
    cloud = serve()
    assert beat(cloud, None, started=True) is None
    assert beat(cloud, {}, started=True) is None
    assert beat(cloud, host="other", agent_type="DHCP agent") is None
    assert placement.requests == []


def test_each_heartbeat_retries_until_placement_is_back(serve, placement):
    cloud = serve()
    placement.stop()
    assert beat(cloud) is False and beat(cloud) is False
    assert "cannot reach Placement" in agent_on(cloud)["resources_sync_error"]
    placement.start()
    cloud.drain()
    assert placement.requests == []
    assert beat(cloud) is True
    assert placement.take_writes()


def test_a_refused_token_is_named_but_not_shown(serve, placement, caplog):
    caplog.set_level("DEBUG")
    cloud = serve("token = not-the-admin")
    assert beat(cloud) is False
    assert "403; check the credentials" in agent_on(cloud)["resources_sync_error"]
    assert len(placement.requests) == 1 and "not-the-admin" not in caplog.text


def test_a_malformed_report_affects_only_its_own_agent(serve, placement):
    cloud = serve()
    assert beat(cloud, {"br-a": {"egress": "lots"}}, host="foreign") is False
    assert placement.requests == []
    assert beat(cloud) is True


def test_a_placement_that_hangs_delays_nobody_and_the_last_report_wins(serve, placement):
    cloud, release = serve(background=True), threading.Event()
    placement.before = lambda *_: release.wait(120)
    try:
        report(cloud)
        eventually(lambda: placement.requests)
        for egress in range(1, 21):
            report(cloud, {"br-a": {"egress": egress}})
        assert cloud.port()["id"] and agent_on(cloud)["resources_synced"] is None
        assert len(placement.requests) == 1
    finally:
        release.set()
    eventually(lambda: agent_on(cloud)["resources_synced"])
    assert placement.totals(A) == {EGRESS: 20} and B not in placement.providers()
    assert placement.requests.count(("GET", "/resource_providers?name=compute1")) == 2


def test_two_servers_that_sync_one_agent_at_once_end_right(serve, placement):
    first, second = serve(), serve()
    report(first)
    # Each has read the empty tree before either writes.
    together = threading.Barrier(2)
    placement.before = lambda method, _: method == "POST" and together.wait(60)
    services = [each._server.drivers.services.drivers["placement"] for each in (first, second)]
    with ThreadPoolExecutor() as pool:
        outcomes = list(pool.map(lambda service: service.sync(*service.agents()), services))
    assert [outcome.errors for outcome in outcomes] == [[], []]
    assert agent_on(second)["resources_synced"] is True
    assert placement.providers().keys() == {"compute1", AGENT, A, B}
    assert placement.totals(A) == {EGRESS: 1000, INGRESS: 2000}
    assert "CUSTOM_PHYSNET_PHYSNET2" in placement.read(B, "traits")


def test_the_commands_show_and_mend_what_differs(synced, placement, tmp_path):
    ml2 = ServerProcess(tmp_path, placement.ini).ml2
    assert ml2("placement", "sync").returncode == 0
    assert placement.take_writes() == []

    placement.edit(B, "inventories", lambda _: {EGRESS: {"total": 1}})
    (row,) = json.loads(ml2("placement", "status", "--json").stdout)
    assert row["differences"] == f"{B} has {EGRESS} total 1 in place of 3000"
    assert placement.take_writes() == []
    assert ml2("placement", "sync", "compute1").returncode == 0
    assert placement.totals(B) == {EGRESS: 3000}

    assert "Hosts that do: compute1" in ml2("placement", "sync", "nowhere").stderr
    placement.stop()
    failed = ml2("placement", "sync")
    assert failed.returncode == 1 and "cannot reach Placement" in failed.stdout
    assert agent_on(synced)["resources_synced"] is False
