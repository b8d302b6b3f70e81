"""On MariaDB and MySQL, statements that need no answer travel with the next one."""

import contextlib
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import sqlalchemy as sa

from ml2core.api import Conflict
from ml2core.db import pipeline, tables
from ml2core.db.statements import fetch, send
from tests.recorder import Recorder

pytestmark = [
    pytest.mark.databases,
    pytest.mark.parametrize("database", ["mariadb", "mysql"], indirect=True),
]
ADD = tables.tags.insert()
READ = sa.select(tables.tags.c.tag).where(tables.tags.c.tag.in_(sa.bindparam("t", expanding=True)))


def rows(*tags):
    return [{"resource_id": "r", "tag": each} for each in tags]


def stored(cloud):
    return sorted(row.tag for row in cloud.core.store.select(sa.select(tables.tags)))


@pytest.fixture
def round_trips(monkeypatch):
    sent, query = [], pipeline.Link.query
    monkeypatch.setattr(
        pipeline.Link, "query", lambda link, sql: query(link, sent.append(sql) or sql)
    )
    return sent


def test_round_trips_with_quotas(start, round_trips):
    cloud = start("[quotas]\nquota_port = 9\nquota_network = 9")
    cloud.subnet(network := cloud.network(), "10.0.0.0/24")
    port = cloud.port(network)
    for step, most in [
        (lambda: cloud.port(network), 6),
        (lambda: cloud.update("port", port, name="new"), 2),
        (cloud.network, 5),
    ]:
        round_trips.clear()
        step()
        # MySQL has no RETURNING, so it reads each of two rows after locking it.
        assert len(round_trips) <= most + 2 * (not cloud._server.database.engine.dialect.is_mariadb)
        assert not [each for each in round_trips if "count(" in each]


def test_any_reader_sees_what_was_sent_and_text_stays_text(cloud):
    texts = ["'); DELETE FROM tags; -- ", "\\'; COMMIT; --", "%s %(tag)s %", "a;b", '"😀"']

    def work(tx):
        send(tx.connection, ADD, rows(*texts[:3]))
        assert sorted(fetch(tx.connection, READ, {"t": texts})) == [(t,) for t in sorted(texts[:3])]
        send(tx.connection, ADD, rows(*texts[3:]))
        assert tx.session.scalar(sa.select(sa.func.count()).select_from(tables.tags)) == 5
        assert fetch(tx.connection, READ, {"t": []}) == []

    cloud._server.database.write(work)
    assert stored(cloud) == sorted(texts)


def test_more_than_a_packet_is_sent_whole(cloud, monkeypatch):
    monkeypatch.setattr(pipeline, "_MOST_CHARACTERS", 200)
    tags = sorted(map(str, range(100)))
    cloud._server.database.write(lambda tx: send(tx.connection, ADD, rows(*tags)))
    assert stored(cloud) == tags


@pytest.mark.parametrize("how", ["commit", "swallowed", "wrapped"])
def test_a_late_error_commits_nothing(cloud, how):
    def work(tx):
        for tag in ("a", "a", "b"):
            send(tx.connection, ADD, rows(tag))
        if how == "swallowed":
            with contextlib.suppress(Exception):
                tx.connection.execute(sa.select(1))
        if how == "wrapped":
            try:
                tx.connection.execute(sa.select(1))
            except Exception as error:
                raise RuntimeError("a hook has failed") from error

    with pytest.raises(Conflict):
        cloud._server.database.write(work)
    assert stored(cloud) == []
    cloud.network()


def test_a_statement_that_cannot_be_sent_takes_no_earlier_one_with_it_unnoticed(cloud):
    def work(tx):
        send(tx.connection, ADD, rows("a"))
        with contextlib.suppress(Exception):
            tx.connection.execute(sa.select(sa.literal("\ud800")))
        send(tx.connection, ADD, rows("b"))

    with pytest.raises(Exception, match="buffered statements were not sent"):
        cloud._server.database.write(work)
    assert stored(cloud) == []
    cloud.network()


def test_a_refused_write_leaves_nothing_for_the_next(start):
    cloud = start(a=(driver := Recorder(create_network_precommit=RuntimeError())))
    assert cloud.request("POST", "networks", {"network": {}}).status == 500
    driver.on.clear()
    assert [cloud.network()] == cloud.search("network")


def test_a_reader_that_streams_sees_what_was_sent(cloud):
    def work(tx):
        send(tx.connection, ADD, rows("a"))
        return tx.session.scalars(READ.execution_options(yield_per=10), {"t": ["a"]}).all()

    assert cloud._server.database.write(work) == ["a"]


@pytest.mark.parametrize("collection", [list, tuple, set, frozenset])
def test_any_collection_serves_for_in_even_an_empty_one(cloud, collection):
    def work(tx):
        send(tx.connection, ADD, rows("a"))
        return [list(fetch(tx.connection, READ, {"t": collection(t)})) for t in ("", "ab")]

    assert cloud._server.database.write(work) == [[], [("a",)]]


def test_the_text_of_any_object_stays_text(cloud):
    text = "\\'); DELETE FROM tags; -- '"

    def work(tx):
        send(tx.connection, ADD, rows("a"))
        tx.session.execute(ADD, rows(ValueError(text)))

    cloud._server.database.write(work)
    assert stored(cloud) == [text, "a"]


def test_a_deadlock_that_a_hook_swallows_still_repeats_the_whole_write(cloud):
    database, both = cloud._server.database, threading.Barrier(2, timeout=20)
    database.write(lambda tx: send(tx.connection, ADD, rows("1", "2")))
    runs = []

    def write(mine, other):
        def lock(tx, tag):
            query = sa.select(tables.tags).filter_by(resource_id="r", tag=tag)
            tx.session.execute(query.with_for_update())

        def work(tx):
            runs.append(mine)
            send(tx.connection, ADD, rows(f"before {mine}"))
            if runs.count(mine) == 1:
                lock(tx, mine)
                both.wait()
                with contextlib.suppress(Exception):
                    lock(tx, other)
            send(tx.connection, ADD, rows(f"after {mine}"))

        database.write(work)

    with ThreadPoolExecutor(2) as writers:
        list(writers.map(write, "12", "21"))
    assert stored(cloud) == ["1", "2", "after 1", "after 2", "before 1", "before 2"]
    assert len(runs) == 3
