"""Real servers that are killed, frozen and stopped, and a database that goes away."""

import os
import signal
import subprocess

import pytest

from tests.processes import eventually

from .support import metric, only_sqlite, slow

pytestmark = slow

LEASE = 2
INI = f"[journal]\nlease_seconds = {LEASE}\nretry_seconds = 0.2\n"


def nothing_is_owed(server):
    return metric(server, "ml2_journal_backlog") == 0


@pytest.mark.parametrize("successor", ["restart", "second server"])
def test_kill_9_at_every_point(site, successor):
    doomed = site.server(INI).start()
    survivor = doomed if successor == "restart" else site.server(INI).start()
    orders = []

    def get_stuck(point, name, work, /, *arguments, **attributes):
        orders.append(f"{point}.{name}")
        site.order(orders[-1])
        site.clients.submit(work, *arguments, **attributes)
        site.reached(orders[-1])

    # After the commit, inside a hook, and between two drivers.
    for number, point in enumerate(["a.before", "a.inside", "b.before"]):
        new, changed, gone = (f"{word}{number}" for word in ("new", "changed", "gone"))
        get_stuck(point, new, doomed.network, name=new)
        get_stuck(point, changed, doomed.update, "port", doomed.port(), name=changed)
        get_stuck(point, gone, doomed.delete, "port", doomed.port(name=gone))
    get_stuck("a.binding", "vm", doomed.port, host="h1", name="vm")
    get_stuck("b.precommit", "never", doomed.update, "port", doomed.port(name="kept"), name="never")
    doomed.kill()
    site.lift(*orders)
    if survivor is doomed:
        survivor.start()

    def recovered():
        (vm,) = survivor.search("port", "name=vm")
        return vm["binding:vif_type"] == "test" and site.in_step(survivor)

    eventually(recovered, LEASE + 5)
    ports = sorted(port["name"] for port in survivor.search("port"))
    assert ports == ["changed0", "changed1", "changed2", "kept", "vm"]
    assert len(survivor.search("network", "name=new0&name=new1&name=new2")) == 3
    eventually(lambda: nothing_is_owed(survivor))


@only_sqlite
def test_a_dead_workers_calls_counts_and_request_id_live_on(site):
    server = site.server(INI, workers=2).start()
    network, *_ = site.clients.map(lambda _: server.network(), range(40))
    site.order("b.before.late", "fail")
    reply = server.request("PUT", f"networks/{network['id']}", {"network": {"name": "late"}})
    site.order("a.before.stuck")
    site.clients.submit(server.network, name="stuck")
    os.kill(site.reached("a.before.stuck"), signal.SIGKILL)
    site.lift("a.before.stuck", "b.before.late")
    eventually(lambda: site.in_step(server))
    assert f"[{reply.headers['x-openstack-request-id']}] b applies late" in server.log.read_text()
    starts = server.log.read_text().count("serving on")
    server.process.send_signal(signal.SIGHUP)
    list(site.clients.map(lambda _: server.network(), range(40)))
    eventually(lambda: server.log.read_text().count("serving on") > starts)
    for _ in range(5):
        assert metric(server, "ml2_request_duration_seconds_count", method="POST") == 80


@pytest.mark.parametrize("database", ["postgresql"], indirect=True)
def test_a_frozen_worker_that_wakes_up_leaves_the_latest_state(site):
    frozen, other = site.server(INI).start(), site.server(INI).start()
    network = frozen.network()
    site.order("a.before.old")
    request = site.clients.submit(frozen.update, "network", network, name="old")
    os.kill(worker := site.reached("a.before.old"), signal.SIGSTOP)
    site.lift("a.before.old")
    other.update("network", network, name="new")
    eventually(lambda: site.in_step(other))
    os.kill(worker, signal.SIGCONT)
    request.result()
    eventually(lambda: nothing_is_owed(other))
    assert [each["name"] for _, each in site.calls("a")] == ["", "old", "new", "old", "new"]
    assert [each["name"] for _, each in site.calls("b")] == ["", "old", "new"]


@only_sqlite
def test_sigterm_finishes_requests_and_deliveries_in_flight(site):
    server = site.server("[journal]\ndeferred_drivers = b\n", workers=2).start()
    site.order("a.before.request")
    site.order("b.before.background")
    server.network(name="background")
    request = site.clients.submit(server.network, name="request")
    site.reached("a.before.request")
    site.reached("b.before.background")
    eventually(lambda: len(site.calls("b")) == 1)
    server.process.terminate()
    for order in ("a.before.request", "b.before.background"):
        with pytest.raises(subprocess.TimeoutExpired):
            server.process.wait(1)
        site.lift(order)
    assert request.result()["name"] == "request"
    assert server.process.wait(30) == 0
    assert len(site.calls("a")) == len(site.calls("b")) == 2
    assert server.ml2("journal", "list").stdout == "No call is pending.\n"


@only_sqlite
def test_sigterm_ends_a_server_whose_hooks_hang(site):
    server = site.server(f"{INI}deferred_drivers = b\n").start()
    orders = ("a.before.request", "b.before.background")
    for order in orders:
        site.order(order)
        site.clients.submit(server.network, name=order.rpartition(".")[2])
        site.reached(order)
    server.process.terminate()
    assert server.process.wait(40) == 0
    site.lift(*orders)
    server.start()
    eventually(lambda: site.in_step(server))
    assert len(server.search("network")) == 2


def test_servers_start_together_on_an_empty_database(database_url, site):
    servers = [site.server() for _ in range(3)]
    networks = site.clients.map(lambda server: server.start().network(), servers)
    assert len({network["provider:segmentation_id"] for network in networks}) == 3
    assert not any("Traceback" in server.log.read_text() for server in servers)


@pytest.mark.parametrize("database", ["mariadb", "mysql", "postgresql"], indirect=True)
def test_a_database_that_goes_away_gives_503_until_it_is_back(site, database):
    server = site.server(INI, workers=2).start()
    network, *_ = site.clients.map(lambda _: server.network(), range(16))
    site.order("a.before.caught")
    caught = site.clients.submit(server.update, "network", network, name="caught")
    worker = site.reached("a.before.caught")
    database.stop()
    site.lift("a.before.caught")
    assert caught.result()["name"] == "caught"
    os.kill(worker, signal.SIGKILL)
    eventually(lambda: not os.path.exists(f"/proc/{worker}"))
    for request in [("GET", "networks"), ("POST", "networks", {"network": {}})] * 8:
        reply = server.request(*request)
        assert reply.status == 503
        assert "127.0.0.1" not in reply.message
    assert server.request("GET", "/healthcheck").status == 503
    assert metric(server, "ml2_database_up") == 0
    assert metric(server, "ml2_request_duration_seconds_count", status="503") == 17
    database.start()
    list(site.clients.map(lambda _: server.network(), range(16)))
    assert server.request("GET", "/healthcheck").status == 200
    eventually(lambda: nothing_is_owed(server) and site.in_step(server))
    assert "Traceback" not in server.log.read_text()
