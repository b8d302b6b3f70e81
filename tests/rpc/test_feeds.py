"""A third party's feed and its followers, through lost, late and repeated updates."""

import contextlib
import uuid

import pytest

from ml2core import config
from ml2core.api import ConfigError, Feed, InvalidInput, ServiceUnavailable
from ml2core.db import tables
from ml2core.rpc import MessageBus, topics
from ml2core.rpc.feeds import Follower
from ml2core.rpc.feeds.copies import Copy
from ml2core.rpc.feeds.wire import Update
from tests.processes import eventually
from tests.statements import counting

from .support import Calls, Line


class Names(Feed):
    """By network, the names of its ports."""

    name = "names"

    def __init__(self, store):
        self._store = store

    def touched(self, change):
        if change.kind == "port":
            yield change.current["network_id"], change.current["id"]

    def read(self, key, items):
        on_network = self._store.columns("port")["network_id"] == key
        return {port["id"]: port["name"] for port in self._store.find("port", on_network)}


@pytest.fixture
def follow(cloud, monkeypatch):
    """Makes a follower of one network's names, with a line of its own to the bus."""
    monkeypatch.setattr("ml2core.rpc.feeds.follower._GRACE_SECONDS", 0.01)
    cloud.core.producer.add_feed(Names(cloud.core.store))
    with contextlib.ExitStack() as cleanup:
        yield lambda *arguments, **more: Reader(cleanup, Line(cloud.core.bus), *arguments, **more)


class Reader:
    def __init__(self, cleanup, line, network, seconds=3600):
        self.line, self.name, self.heard = line, ("names", network["id"]), Calls()
        self.follower = Follower(line, str(uuid.uuid4()), seconds)
        self.feeds = self.follower.subscribe(self.heard)
        self.follower.start()
        cleanup.callback(self.follower.stop)
        self.names()

    def names(self):
        return sorted(self.feeds.follow([self.name])[self.name].values())


def test_only_followers_hear_and_only_of_what_changed(cloud, follow):
    red, blue = cloud.network(), cloud.network()
    cloud.port(red, name="old")
    reader, other = follow(red), follow(blue)
    new = cloud.port(red, name="new")
    cloud.drain()
    assert reader.names() == ["new", "old"]
    assert list(reader.heard) == [(reader.name, {new["id"]})]
    assert reader.line.received[-1]["items"] == {new["id"]: "new"}
    assert other.line.received == []
    cloud.delete("port", new)
    cloud.drain()
    assert (reader.names(), reader.line.calls) == (["old"], ["fetch_feeds"])
    reader.feeds.keep_only([])
    reader.line.received.clear()
    cloud.port(red)
    cloud.drain()
    assert reader.line.received == []


def test_a_lost_update_is_noticed_at_the_next(cloud, follow):
    reader = follow(network := cloud.network())
    for name, is_lost in (("lost", True), ("next", False)):
        reader.line.drops = lambda is_lost=is_lost: is_lost
        cloud.port(network, name=name)
        cloud.drain()
    eventually(lambda: reader.names() == ["lost", "next"])
    assert reader.heard.wait_for(1) == [(reader.name, None)]


def test_a_check_is_one_small_call_and_only_what_differs_is_fetched(cloud, follow):
    reader = follow(network := cloud.network())
    reader.feeds.follow(("names", cloud.network()["id"]) for _ in range(20))

    def check():
        reader.line.calls.clear()
        reader.follower._check()
        reader.follower._catch_up()
        return reader.line.calls

    assert check() == ["compare_feeds"]
    with counting(cloud) as statements:
        assert check() == ["check_feeds"]
    assert len(statements) == 2 and reader.line.last_bytes < 200
    reader.line.drops = lambda: True
    cloud.port(network, name="lost")
    cloud.drain()
    assert check() == ["check_feeds", "compare_feeds", "fetch_feeds"]
    assert (reader.names(), list(reader.heard)) == (["lost"], [(reader.name, None)])


@pytest.mark.parametrize("fate", ["forgotten", "restored"])
def test_a_follower_outlives_its_version(cloud, follow, fate):
    reader, versions = follow(network := cloud.network(), seconds=0.1), tables.feed_versions
    with cloud.core.transaction() as session:
        session.execute(
            versions.delete() if fate == "forgotten" else versions.update().values(version=1)
        )
    cloud.port(network, name="after")
    cloud.drain()
    eventually(lambda: reader.names() == ["after"])


@pytest.mark.parametrize("everything", [False, True])
def test_a_feed_that_cannot_be_read_keeps_no_other_from_repair(cloud, follow, everything):
    cloud.core.producer.add_feed(faulty := type("Faulty", (Names,), {"name": "faulty"})(None))
    faulty.read = lambda key, items: {}
    reader = follow(network := cloud.network())
    reader.feeds.follow([other := ("faulty", network["id"])])
    reader.line.drops = lambda: True
    cloud.port(network, name="lost")
    cloud.drain()
    faulty.read = lambda key, items: {}[key]
    (reader.follower.fetch_all_soon if everything else reader.follower.check_soon)()
    eventually(lambda: reader.names() == ["lost"])
    faulty.read = lambda key, items: {"is": "well again"}
    eventually(lambda: reader.feeds.follow([other])[other] == {"is": "well again"})
    assert list(reader.heard) == [(reader.name, None), (other, None)]


def test_versions_that_nobody_fetches_are_forgotten(cloud, follow):
    kept, old = (follow(cloud.network()).name for _ in "12")
    versions, rows = cloud.core.producer.feeds.versions, tables.feed_versions
    with cloud.core.transaction() as session:
        session.execute(rows.update().values(fetched_at=0))
    versions.for_fetch([kept])
    versions.forget_unused()
    assert list(versions.of([kept, old])) == [kept]


def test_an_update_that_is_too_large_has_followers_fetch(cloud, follow, monkeypatch):
    monkeypatch.setattr("ml2core.rpc.server.feeds.MESSAGE_BYTES", 10)
    reader = follow(network := cloud.network())
    cloud.port(network, name="large")
    cloud.drain()
    eventually(lambda: reader.names() == ["large"])
    assert [each["items"] for each in reader.line.received] == [None]


def test_a_copy_takes_updates_in_any_order_and_during_a_fetch():
    def update(after, **items):
        return copy.update(Update(("feed", "key"), after, after + 1, items))

    copy = Copy()
    copy.begin_fetch()
    update(1, a="older than the answer")
    update(2, b=1)
    copy.end_fetch(2, {"a": 1})
    assert (copy.items, copy.is_behind) == ({"a": 1, "b": 1}, False)
    assert (update(4, a=None), copy.is_behind) == (set(), True)
    assert (update(3, a=2, c=1), update(3, a=2, c=1)) == ({"a", "c"}, set())
    assert (copy.items, copy.is_behind) == ({"b": 1, "c": 1}, False)
    copy.begin_fetch()
    update(5, d=1)
    copy.end_fetch(5, {"b": 1, "c": 1})
    assert (copy.items, copy.version) == ({"b": 1, "c": 1, "d": 1}, 6)


def test_agents_take_turns_over_a_time_that_grows_with_the_cloud(cloud, follow, monkeypatch):
    monkeypatch.setattr("ml2core.rpc.server.feeds._AGENTS_PER_SECOND", 0.1)
    for host in ("h1", "h2", "h3"):
        cloud.agent(host)
    follower = follow(cloud.network()).follower
    drawn = [follower.turn() for _ in range(1000)]
    assert 0 <= min(drawn) < 3 and 27 < max(drawn) <= 30


def test_bad_calls_and_feeds_are_refused_and_odd_names_are_empty(cloud, follow):
    feeds, bus = follow(cloud.network()).feeds, cloud.core.bus
    odd = [("absent", "key"), ("names", "\0"), ("names", "x" * 300)]
    assert list(feeds.follow([*odd, ("names", "#")]).values()) == [{}] * 4
    assert all(map(feeds.lacks, odd))
    for method, arguments in (
        ("fetch_feeds", {"names": ["names"]}),
        ("check_feeds", {"follower": "me", "digest": ""}),
        ("compare_feeds", {"follower": str(uuid.uuid4()), "names": None}),
    ):
        with pytest.raises(InvalidInput, match="Invalid argument"):
            bus.call(None, topics.PLUGIN, method, arguments)
    with pytest.raises(ConfigError, match="name of its own"):
        cloud.core.producer.add_feed(Names(None))
    with pytest.raises(InvalidInput, match="no feed 'absent'"):
        cloud.core.producer.touch("absent", [("key", "item")])


def test_an_older_server_is_named_as_the_cause(bus):
    def pull(context):
        """All that it has."""

    bus.serve(topics.PLUGIN, [pull], version="1.9")
    feeds = Follower(bus, "agent", 60).subscribe(print)
    with pytest.raises(ServiceUnavailable, match="Upgrade every server before the agents"):
        feeds.follow([("names", "key")])


@pytest.mark.rabbitmq
@pytest.mark.parametrize("database", ["sqlite"], indirect=True)
def test_the_broker_routes_by_table_and_again_after_its_restart(rabbitmq, start, tmp_path):
    (ini := tmp_path / "bus.ini").write_text(f"[DEFAULT]\ntransport_url = {rabbitmq.url}\n")
    cloud = start(ini.read_text(), background=True)
    cloud.core.producer.add_feed(Names(cloud.core.store))
    red, blue = cloud.network(), cloud.network()
    with contextlib.ExitStack() as cleanup:
        bus = MessageBus(config.load([f"--config-file={ini}"]))
        cleanup.callback(bus.close)

        def reader_of(network):
            with contextlib.suppress(ServiceUnavailable):
                return Reader(cleanup, Line(bus), network)

        *readers, other = (eventually(lambda n=n: reader_of(n), 60) for n in (red, red, blue))
        cloud.port(red, name="before")
        eventually(lambda: all(each.names() == ["before"] for each in readers))
        assert [len(each.line.received) for each in (*readers, other)] == [1, 1, 0]
        rabbitmq.stop()
        cloud.port(red, name="during")
        rabbitmq.start()
        eventually(lambda: all(each.names() == ["before", "during"] for each in readers), 90)
        eventually(lambda: "compare_feeds" in other.line.calls, 60)
        assert other.line.calls.count("fetch_feeds") == 1
        cloud.port(blue, name="after")
        eventually(lambda: other.names() == ["after"], 60)
        assert len(other.line.received) == 1
