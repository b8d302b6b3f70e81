"""When hooks are called, in what order, and what follows a failure."""

import logging
import threading
import time

import pytest
import sqlalchemy as sa
from oslo_db.exception import DBDeadlock

from ml2core import logs
from ml2core.api import (
    ExtensionDriver,
    InvalidInput,
    MechanismDriver,
    PermanentFailure,
    RequestContext,
)
from ml2core.db.tables import journal
from ml2core.journal.backlog import Selection
from tests.processes import eventually
from tests.recorder import Recorder, bind_first_segment
from tests.statements import counting

from .support import (
    DOWN,
    Crash,
    backlog,
    catch_up,
    let_time_pass,
    names,
    owed,
    slow,
    states,
    stuck_in,
)

UPDATE = "update_network_postcommit"


def test_with_no_fault_each_hook_is_called_once_before_the_answer(start):
    a, b = Recorder(bind_port=bind_first_segment), Recorder()
    cloud = start(a=a, b=b)
    port = cloud.port(host="h1")
    cloud.core.update_port_status(a.calls[0][1].plugin_context, port["id"], "ACTIVE")
    cloud.delete("port", port)
    cloud.delete("network", {"id": port["network_id"]})
    expected = "create_network create_subnet create_port update_port update_port delete_port"
    expected = [f"{h}_postcommit" for h in [*expected.split(), "delete_subnet", "delete_network"]]
    assert a.hooks("postcommit") == b.hooks("postcommit") == expected
    catch_up(cloud)
    assert a.hooks("postcommit") == expected
    assert owed(cloud) == []


def test_a_driver_without_the_hook_is_owed_nothing(start):
    cloud = start(a=type("Silent", (MechanismDriver,), {})())
    port = cloud.port()
    with counting(cloud) as statements:
        cloud.delete("port", port)
    assert not [each for each in statements if "holds" in each]
    assert [call for call in owed(cloud) if call.driver == "a"] == []


def test_postcommit_hooks_see_a_whole_bulk_from_another_connection(start):
    seen, other = [], start()
    a = Recorder(create_network_postcommit=lambda _: seen.append(len(other.search("network"))))
    start(a=a).call("POST", "networks", {"networks": [{}, {}]})
    assert seen == [2, 2]


def test_a_failed_update_stands_and_is_retried_for_that_driver_alone(start):
    a, b = Recorder(**{UPDATE: DOWN}), Recorder()
    cloud = start(a=a, b=b)
    network = cloud.update("network", cloud.network(), name="new")
    assert cloud.show("network", network)["name"] == "new"
    assert names(b, UPDATE) == ["new"]
    assert [call.last_error for call in owed(cloud)] == ["OSError: the switch is down"]
    catch_up(cloud, a)
    assert names(a, UPDATE) == names(b, UPDATE) == ["new"]


def test_a_precommit_refusal_reaches_the_client_and_stores_nothing(start):
    a, b = Recorder(), Recorder(create_network_precommit=InvalidInput("not on this switch"))
    cloud = start(a=a, b=b)
    reply = cloud.request("POST", "networks", {"network": {}})
    assert reply.status == 400
    assert "not on this switch" in reply.message
    assert cloud.search("network") == owed(cloud) == a.hooks("postcommit") == []


def test_a_deadlock_repeats_the_transaction_but_no_postcommit_hook(start):
    def deadlock_once(context):
        b.on.clear()
        raise DBDeadlock

    a, b = Recorder(), Recorder(create_network_precommit=deadlock_once)
    cloud = start(a=a, b=b)
    network = cloud.network()
    assert cloud.search("network") == [network]
    assert a.hooks() == ["create_network_precommit"] * 2 + ["create_network_postcommit"]


def test_an_extension_driver_that_raises_fails_the_request(start):
    class Broken(ExtensionDriver):
        def process_create_port(self, plugin_context, data, result):
            raise DOWN

    a = Recorder()
    cloud = start("[ml2]\nextension_drivers = broken", a=a, broken=Broken())
    reply = cloud.request("POST", "ports", {"port": {"network_id": cloud.network()["id"]}})
    assert reply.status == 500
    assert cloud.search("port") == a.seen("create_port_postcommit") == []


def test_the_wait_doubles_up_to_a_minute(start):
    cloud = start("[journal]\nretry_seconds = 10", a=Recorder(**{UPDATE: DOWN}))
    network = cloud.network()
    due_at = sa.select(journal.c.due_at)
    before = time.time()
    cloud.update("network", network, name="new")
    for wait in (10, 20, 40, 60, 60):
        due = cloud._server.database.read(lambda tx: tx.connection.scalar(due_at))
        assert before - 0.01 <= due - wait <= time.time() + 0.01
        before = time.time()
        catch_up(cloud)


@pytest.mark.parametrize(
    ("ini", "error", "attempts"),
    [("", PermanentFailure("no \0 such \ud800 VLAN"), 1), ("[journal]\nmax_attempts = 3", DOWN, 3)],
)
def test_a_parked_call_holds_back_its_successors_until_it_is_retried(
    caplog, start, ini, error, attempts
):
    # xdist cannot send on a captured log that has a lone surrogate.
    caplog.set_level("CRITICAL", "ml2core.journal")
    a = Recorder(**{UPDATE: error})
    cloud = start(ini, a=a)
    network = cloud.update("network", cloud.network(), name="1")
    for _ in range(4):
        catch_up(cloud)
    cloud.update("network", network, name="2")
    catch_up(cloud, a)
    assert [(c.state, c.attempts) for c in owed(cloud)] == [("parked", attempts), ("waiting", 0)]
    backlog(cloud).retry(Selection())
    cloud.drain()
    assert names(a, UPDATE) == ["1", "2"]


def test_a_slow_hook_is_neither_overtaken_nor_waited_for(start):
    a, b = Recorder(), Recorder()
    cloud = start(background=True, b=b, a=a)
    network = cloud.network()
    with stuck_in(a, UPDATE, lambda: cloud.update("network", network, name="1")):
        cloud.update("network", network, name="2")
        cloud.update("network", cloud.network(), name="other")
        eventually(lambda: "2" in names(b, UPDATE))
        assert names(a, UPDATE) == ["other"]
    eventually(lambda: names(a, UPDATE) == ["other", "1", "2"])


def test_parents_are_created_first_and_deleted_last(start):
    a = Recorder(create_network_postcommit=Crash())
    cloud = start(a=a)
    with pytest.raises(Crash):
        cloud.network()
    (network,) = cloud.search("network")
    cloud.subnet(network)
    cloud.delete("port", cloud.port(network))
    cloud.delete("network", network)
    assert a.hooks("postcommit") == []
    for blocked in ("create_subnet", "create_port", "delete_port", "delete_subnet"):
        a.on = {f"{blocked}_postcommit": DOWN}
        catch_up(cloud)
        assert states(cloud)[0] == ("a", blocked, "retrying")
        assert len(a.hooks("postcommit")) + len(owed(cloud)) == 6
    catch_up(cloud, a)
    assert [hook.split("_")[1] for hook in a.hooks("postcommit")] == [
        *("network", "subnet", "port", "port", "subnet", "network")
    ]


@pytest.mark.parametrize(("key", "delivered"), [(None, ["2"]), ("one switch", [])])
def test_two_ports_wait_for_each_other_only_with_one_order_key(start, key, delivered):
    a = type("Keyed", (Recorder,), {"order_key": lambda self, context: key})()
    cloud = start(a=a)
    first, second = cloud.port(), cloud.port()
    a.on["update_port_postcommit"] = DOWN
    cloud.update("port", first, name="1")
    a.on.clear()
    cloud.update("port", second, name="2")
    assert names(a, "update_port_postcommit") == delivered
    catch_up(cloud)
    assert names(a, "update_port_postcommit") == (["1", "2"] if key else ["2", "1"])


def test_a_hook_that_calls_back_hears_of_it_before_the_answer(start):
    def rename(context):
        cloud.core.update_port(context.plugin_context, context.current["id"], {"name": "mine"})

    a, b = Recorder(create_port_postcommit=rename), Recorder()
    cloud = start(a=a, b=b)
    cloud.port()
    for driver in (a, b):
        assert driver.hooks("port_postcommit") == [
            f"{o}_port_postcommit" for o in ("create", "update")
        ]


def test_a_crash_while_catching_up_repeats_no_older_revision(start):
    def crash_at_3(context):
        if context.current["name"] == "3":
            raise Crash

    a = Recorder(**{UPDATE: crash_at_3})
    cloud = start("[journal]\ndeferred_drivers = a", a=a)
    network = cloud.network()
    for name in "1234":
        cloud.update("network", network, name=name)
    with pytest.raises(Crash):
        cloud.drain()
    catch_up(cloud, a)
    assert names(a, UPDATE) == list("1234")


def test_a_running_hook_keeps_its_lease(start):
    a, b = Recorder(), Recorder()
    cloud = start("[journal]\nlease_seconds = 1.5", background=True, a=a)
    other, network = start(a=b), cloud.network()
    with stuck_in(a, UPDATE, lambda: cloud.update("network", network, name="1")):
        time.sleep(2)
        other.drain()
    assert (names(a, UPDATE), names(b, UPDATE), owed(cloud)) == (["1"], [], [])


@pytest.mark.parametrize("last", ["update", "delete"])
def test_a_worker_that_lost_its_lease_queues_the_latest_state(start, last):
    a = Recorder()
    frozen, other = start(a=a), start(a=a)
    network = frozen.network()
    with stuck_in(a, UPDATE, lambda: frozen.update("network", network, name="old")):
        catch_up(other)
        other.update("network", network, name="new")
        if last == "delete":
            other.delete("network", network)
    assert names(a, UPDATE) == ["old", "new", "old"]
    other.drain()
    hook, context = a.calls[-1]
    assert hook == f"{last}_network_postcommit"
    assert last == "delete" or context.current["name"] == "new"


def test_a_deferred_driver_delays_no_request_and_undoes_no_create(start):
    a = Recorder(create_network_postcommit=DOWN)
    cloud = start("[journal]\ndeferred_drivers = a", a=a)
    network = cloud.network()
    assert states(cloud) == [("a", "create_network", "due")]
    cloud.drain()
    assert cloud.search("network") == [network]
    catch_up(cloud, a)
    assert a.hooks("postcommit") == ["create_network_postcommit"]


def test_a_hung_hook_in_the_background_holds_up_no_other_resource(start):
    go_on = threading.Event()
    a = Recorder(create_network_postcommit=lambda c: c.current["name"] == "hung" and go_on.wait(60))
    cloud = start("[journal]\ndeferred_drivers = a", background=True, a=a)
    cloud.call("POST", "networks", {"networks": [{"name": "hung"}, {"name": "next"}]})
    try:
        eventually(lambda: names(a, "create_network_postcommit") == ["next"])
    finally:
        go_on.set()


def test_the_sweep_survives_whatever_a_hook_raises(start):
    def crash_once(context):
        a.on.clear()
        raise Crash

    a = Recorder(create_network_postcommit=crash_once)
    cloud = start("[journal]\ndeferred_drivers = a", background=True, a=a)
    cloud.network()
    eventually(lambda: let_time_pass(cloud) or a.hooks("postcommit"))


def test_a_late_hook_works_under_its_request_id(start, caplog):
    seen = []
    a = Recorder(**{UPDATE: DOWN})
    cloud = start(a=a)
    reply = cloud.request("PUT", f"networks/{cloud.network()['id']}", {"network": {"name": "x"}})
    a.on[UPDATE] = lambda c: seen.extend([logs.current_request_id(), c.plugin_context.request_id])
    catch_up(cloud)
    assert seen == [reply.headers["x-openstack-request-id"]] * 2
    assert [r.levelno for r in caplog.records if "driver a failed" in r.message] == [
        logging.WARNING
    ]


@pytest.mark.parametrize("database", ["mariadb", "mysql"], indirect=True)
@slow
def test_mariadb_and_mysql_do_not_walk_the_backlog_for_each_call(start):
    a = Recorder(update_port_postcommit=DOWN)
    cloud = start(a=a)
    port, engine = cloud.update("port", cloud.port(), name="1"), cloud._server.engine

    def pile_up(write):
        change = write.describe("port", "update", write.lock_one("port", port["id"]))
        engine.journal.queue(write.tx, "a", [change] * 2000)

    def rows_read():
        query = sa.text("SHOW GLOBAL STATUS LIKE 'Handler_read%'")
        return engine.read(lambda tx: sum(int(row[1]) for row in tx.connection.execute(query)))

    engine.write(RequestContext(), pile_up)
    before = rows_read()
    cloud.update("port", port, name="2")
    cloud.port({"id": port["network_id"]})
    assert rows_read() - before < 1000
    let_time_pass(cloud)
    before = rows_read()
    assert cloud._server.sweep._lanes["a"].deliver_batch()
    assert rows_read() - before < 50_000


def test_an_idle_lane_does_not_look_for_calls_by_itself(start, monkeypatch):
    cloud = start("[ml2]\nmechanism_drivers = a\n[journal]\ndeferred_drivers = a", a=Recorder())
    sweep, looks = cloud._server.sweep, []
    monkeypatch.setattr(lane := sweep._lanes["a"], "deliver_batch", lambda: looks.append(1))
    lane.add_thread()
    time.sleep(0.3)
    lane.stop()
    lane.wait(time.monotonic() + 30)
    assert len(looks) <= 1


def test_the_sweep_finds_a_call_that_another_server_left(start):
    ini = "[ml2]\nmechanism_drivers = a\n[journal]\ndeferred_drivers = a"
    start(ini, background=True, a=Recorder())
    writer = start(ini, a=Recorder())
    for name in ("first", "second"):
        writer.network(name=name)
        eventually(lambda: not owed(writer))
