"""A database that is frozen, full or read-only, and a server that freezes on it."""

import os
import resource
import sqlite3
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import sqlalchemy as sa

from ml2core.db import engine, watch
from tests.processes import ServerProcess, eventually, run

CREATE = ("POST", "networks", {"network": {"description": "d" * 255}})
on_servers = pytest.mark.parametrize("database", ["mariadb", "mysql", "postgresql"], indirect=True)
on_sqlite = pytest.mark.parametrize("database", ["sqlite"], indirect=True)


def health(server):
    return server.request("GET", "/healthcheck")


def first_refusal(server):
    replies = (server.request(*CREATE) for _ in range(2000))
    return next(reply for reply in replies if reply.status != 201)


@pytest.mark.databases
@on_servers
def test_a_frozen_database_gives_503_until_it_wakes(tmp_path, database):
    ini = f"[database]\nconnection = {database.url}"
    with (
        ServerProcess(tmp_path, ini) as server,
        ServerProcess(tmp_path, ini) as stopped,
        ThreadPoolExecutor(100) as clients,
    ):
        list(clients.map(lambda _: server.network(), range(8)))
        with database.frozen():
            requests = [CREATE, ("GET", "networks")] * 45
            replies = [clients.submit(server.request, *each) for each in requests]
            replies.append(clients.submit(stopped.request, *CREATE))
            assert health(server).status == 503
            stopped.process.terminate()
            assert {reply.result(40).status for reply in replies} == {503}
            assert server.request(*CREATE).status == 503
            assert stopped.process.wait(40) == 0
        eventually(lambda: health(server).status == 200)
        server.network()
        assert len(server.search("network")) == 9
    assert "has not answered" in server.log.read_text()
    assert "Traceback" not in server.log.read_text() + stopped.log.read_text()


@pytest.mark.databases
@on_servers
def test_a_slow_statement_is_not_taken_for_a_frozen_database(cloud, database, monkeypatch):
    monkeypatch.setattr(watch, "_SUSPECT_SECONDS", 0)
    sleep = sa.func.pg_sleep if database.name == "postgresql" else sa.func.sleep
    query = sa.select(sa.literal("done"), sleep(2.5))
    assert cloud._server.database.write(lambda tx: tx.connection.scalar(query)) == "done"


@pytest.mark.databases
@on_servers
def test_a_frozen_server_loses_its_locks(start, database, monkeypatch):
    monkeypatch.setattr(engine, "_IDLE_SECONDS", 2)
    frozen, other = start(), start()
    network = other.network()
    with frozen._server.database.engine.connect() as connection:
        connection.exec_driver_sql("BEGIN")
        connection.exec_driver_sql("SELECT id FROM networks FOR UPDATE")
        assert other.update("network", network, name="mine")["name"] == "mine"
        connection.invalidate()
    # MySQL ends the idle sessions of the pool too.
    for request in (CREATE, ("GET", f"networks/{network['id']}")):
        time.sleep(2.5 if database.name == "mysql" else 0)
        assert other.request(*request).status < 300


@pytest.mark.databases
@on_servers
def test_a_read_only_database_is_named(cloud, database):
    def read_only(state):
        if database.name == "postgresql":
            statement = f"SET default_transaction_read_only = {state}"
        else:
            statement = f"SET SESSION TRANSACTION READ {'ONLY' if state else 'WRITE'}"
        cloud._server.database.read(lambda tx: tx.connection.exec_driver_sql(statement))

    read_only(True)
    for reply in (cloud.request(*CREATE), health(cloud)):
        assert (reply.status, "it is read-only" in reply.message) == (503, True)
    read_only(False)
    assert health(cloud).status == 200


@on_sqlite
@pytest.mark.parametrize(
    ("harm", "cure", "cause"),
    [
        ("max_page_count = 1", "max_page_count = 1000000", "its disk is full"),
        ("query_only = 1", "query_only = 0", "it is read-only"),
    ],
)
def test_sqlite_that_cannot_store_is_named_and_unhealthy(cloud, database, harm, cure, cause):
    def pragma(text):
        cloud._server.database.read(lambda tx: tx.connection.exec_driver_sql(f"PRAGMA {text}"))

    pragma(harm)
    for reply in (first_refusal(cloud), health(cloud)):
        assert (reply.status, cause in reply.message) == (503, True)
    assert cloud.request("GET", "networks").status == 200
    pragma(cure)
    assert health(cloud).status == 200
    file = sqlite3.connect(sa.make_url(database.url).database)
    assert not file.execute("SELECT 1 FROM pools WHERE name LIKE 'health%'").fetchall()
    file.close()


def test_a_disk_that_refuses_writes_is_named(tmp_path):
    with ServerProcess(tmp_path) as server:
        pid = server.process.pid
        worker = int(run("cat", f"/proc/{pid}/task/{pid}/children"))
        resource.prlimit(worker, resource.RLIMIT_FSIZE, (500_000, resource.RLIM_INFINITY))
        for reply in (first_refusal(server), health(server)):
            assert (reply.status, "its disk" in reply.message) == (503, True)
        resource.prlimit(worker, resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
        assert health(server).status == 200


@pytest.mark.packets  # It needs root, to mount a small disk.
def test_a_full_disk_fails_the_health_check_before_any_write(tmp_path):
    (disk := tmp_path / "disk").mkdir()
    run("mount", "-t", "tmpfs", "-o", "size=8m", "tmpfs", disk)
    try:
        with ServerProcess(tmp_path, f"[database]\nconnection = sqlite:///{disk}/db") as server:
            room = os.statvfs(disk)
            (disk / "filler").write_bytes(bytes(room.f_bavail * room.f_frsize))
            for reply in (health(server), first_refusal(server)):
                assert (reply.status, "its disk is full" in reply.message) == (503, True)
            (disk / "filler").unlink()
            assert health(server).status == 200
            server.network()
    finally:
        run("umount", "--lazy", disk)
