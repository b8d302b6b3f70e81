"""More writes at once than a worker has connections."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from ml2core.db import database as db
from tests.processes import eventually
from tests.recorder import Recorder

HOOK = "create_network_precommit"
CREATE = ("POST", "networks", {"network": {}})
SMALL_POOL = "[database]\nmax_pool_size = 3\nmax_overflow = 3\npool_timeout = 1"


@pytest.fixture
def hold():
    class Hold:
        inside, go_on = [], threading.Event()

        def __call__(self, context):
            self.inside.append(context)
            self.go_on.wait(60)

    yield Hold()
    Hold.go_on.set()


def test_a_queue_that_moves_is_waited_out(start, monkeypatch):
    monkeypatch.setattr(db, "LOCK_SECONDS", 2)
    cloud = start(SMALL_POOL, a=Recorder(**{HOOK: lambda _: time.sleep(0.1)}))
    with ThreadPoolExecutor(30) as clients:
        assert set(clients.map(lambda _: cloud.request(*CREATE).status, range(30))) == {201}


def test_a_hung_precommit_hook_stops_no_read_and_the_queue_gives_up(start, hold, monkeypatch):
    monkeypatch.setattr(db, "LOCK_SECONDS", 1)
    cloud = start(SMALL_POOL, a=Recorder(**{HOOK: hold}))
    with ThreadPoolExecutor(12) as clients:
        try:
            replies = [clients.submit(cloud.request, *CREATE) for _ in range(12)]
            eventually(lambda: sum(reply.done() for reply in replies) >= 6)
            assert cloud.search("network") == []
            assert cloud.request("GET", "/healthcheck").status == 200
            eventually(lambda: sum(reply.done() for reply in replies) >= 10)
            assert {reply.result().status for reply in replies if reply.done()} == {503}
        finally:
            hold.go_on.set()
    cloud.network()


@pytest.mark.databases
@pytest.mark.parametrize("database", ["mariadb"], indirect=True)
def test_bookkeeping_passes_the_queue(start, hold, monkeypatch):
    monkeypatch.setattr(db, "LOCK_SECONDS", 1)
    database = start(SMALL_POOL)._server.database
    with ThreadPoolExecutor(2) as clients:
        try:
            for _ in range(2):
                clients.submit(database.write, hold)
            eventually(lambda: len(hold.inside) == 2)
            assert database.write(lambda tx: "written", durable=False) == "written"
            with pytest.raises(db.DatabaseUnavailable, match="no write has finished"):
                database.write(lambda tx: None)
        finally:
            hold.go_on.set()
