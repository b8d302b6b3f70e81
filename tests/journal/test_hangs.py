"""A driver that hangs, and a call that cannot be made."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from ml2core.api import PermanentFailure, Recipient
from ml2core.journal import delivery, places, sweep
from tests.processes import eventually
from tests.recorder import Recorder

from .support import only_sqlite, owed

pytestmark = only_sqlite

UPDATE = "update_network_postcommit"


class Hanging(Recorder):
    def __init__(self):
        self.inside, self.go_on = [], threading.Event()
        super().__init__(**{UPDATE: self.hang})

    def hang(self, context):
        self.inside.append(context)
        self.go_on.wait(60)


@pytest.fixture
def hung(monkeypatch):
    for module in (places, delivery):
        monkeypatch.setattr(module, "HUNG_SECONDS", 0.5)
    driver = Hanging()
    yield driver
    driver.go_on.set()


def test_a_hung_driver_holds_few_threads_and_no_other_driver(start, hung):
    cloud = start(a=hung, b=(b := Recorder()), background=True)
    networks = [cloud.network() for _ in range(40)]
    with ThreadPoolExecutor(40) as clients:
        try:
            puts = [clients.submit(cloud.update, "network", each, name="x") for each in networks]
            eventually(lambda: sum(put.done() for put in puts) == 40 - places.PLACES, 20)
            eventually(lambda: len(b.seen(UPDATE)) == 40, 20)
            assert len(hung.inside) <= places.PLACES + 8
        finally:
            hung.go_on.set()
    assert {put.result()["name"] for put in puts} == {"x"}
    eventually(lambda: not owed(cloud))
    assert len(hung.seen(UPDATE)) == len(b.seen(UPDATE)) == 40


def test_a_busy_driver_is_waited_for(start):
    cloud = start(a=(a := Recorder(**{UPDATE: lambda _: time.sleep(0.5)})))
    networks = [cloud.network() for _ in range(40)]
    with ThreadPoolExecutor(40) as clients:
        list(clients.map(lambda each: cloud.update("network", each, name="x"), networks))
    assert len(a.seen(UPDATE)) == 40


def test_a_stop_leaves_a_hung_call_in_the_journal(start, hung, monkeypatch):
    monkeypatch.setattr(sweep, "_STOP_SECONDS", 0.1)
    cloud = start("[journal]\ndeferred_drivers = a", a=hung, background=True)
    cloud.update("network", cloud.network(), name="x")
    eventually(lambda: hung.inside)
    cloud._server.stop()
    assert [call.hook for call in owed(cloud)] == [UPDATE]


def test_a_batch_is_not_parked_for_one_of_its_calls(cloud):
    class Choosy(Recipient):
        name, batch_size = "choosy", 10

        def wants(self, change):
            return change.kind == "network"

        def deliver(self, changes):
            if any(change.current["name"] == "huge" for change in changes):
                raise PermanentFailure("it is too large")

    cloud._server.engine.journal.add_recipient(Choosy())
    _, huge, _ = (cloud.network(name=name) for name in ("a", "huge", "b"))
    cloud.drain()
    (call,) = owed(cloud)
    assert (call.resource_id, call.state) == (huge["id"], "parked")
    assert "too large" in call.last_error
