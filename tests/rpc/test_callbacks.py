import pytest
from oslo_versionedobjects import base, fields

from ml2core.api import InvalidInput, RequestContext
from ml2core.rpc import callbacks, topics
from ml2core.rpc.callbacks import (
    CREATED,
    DELETED,
    UPDATED,
    ConsumerRegistry,
    Network,
    Port,
    ProducerRegistry,
    ResourceCache,
    Subnet,
)
from tests.processes import eventually

from .support import RULES, Calls, Policy, old_policy_class, policy


@pytest.fixture
def agents():
    """The resource_versions of the agents that are there."""
    return []


@pytest.fixture
def stored():
    return {}


@pytest.fixture
def producer(bus, agents, stored):
    def matching(_, filters, context):
        return [
            one
            for one in list(stored.values())
            if all(getattr(one, key) in values for key, values in filters.items())
        ]

    producer = ProducerRegistry(bus, lambda: agents)
    producer.register_resource_class(Policy)
    producer.provide(lambda _, id, context: stored.get(id), "Policy", bulk=matching)
    bus.serve(topics.PLUGIN, [producer.pull, producer.bulk_pull], version="1.1")
    return producer


@pytest.fixture
def consumer(bus, producer):
    return consumer_of(bus, Policy)


def consumer_of(bus, cls):
    consumer = ConsumerRegistry(bus)
    consumer.register_resource_class(cls)
    return consumer


def test_a_mixed_list_is_one_call_for_each_type(producer, consumer):
    calls = Calls()
    for kind in ("Network", "Subnet", "Port"):
        consumer.register(calls, kind)
    mixed = [Network(id="a1"), Port(id="c1"), Network(id="a2"), Subnet(id="b"), Port(id="c2")]
    producer.push([], CREATED)
    producer.push([*mixed, Port(id="c3")], UPDATED, RequestContext(request_id="req-cause"))
    assert sorted(calls.pushes(3)) == [
        ("Network", ["a1", "a2"], UPDATED),
        ("Port", ["c1", "c2", "c3"], UPDATED),
        ("Subnet", ["b"], UPDATED),
    ]
    assert {call[0].request_id for call in calls} == {"req-cause"}


def test_an_endpoint_that_declares_no_version_gets_pushes(bus, producer):
    def push(context, resource_list, event_type):
        calls(event_type)

    calls = Calls()
    bus.listen(topics.resource_topic("Network", Network.VERSION), [push])
    producer.push([Network(id="a")], UPDATED)
    assert calls.wait_for(1) == [(UPDATED,)]


def test_a_callback_that_raises_or_edits_does_not_affect_the_next(producer, consumer):
    def vandal(context, kind, found, event):
        found[0].name = "edited"
        raise RuntimeError

    calls = Calls()
    consumer.register(vandal, "Policy")
    consumer.register(calls, "Policy")
    producer.push([policy()], CREATED)
    assert calls.wait_for(1)[0][2][0].name == "gold"


def test_given_ids_share_one_receiver(bus, producer, consumer):
    ids, few, every = {"a"}, Calls(), Calls()
    consumer.register(few, "Policy", ids)
    consumer.register(every, "Policy")
    producer.push([policy("a"), policy("b")], UPDATED)
    producer.push([policy("b")], UPDATED)
    every.wait_for(2)
    ids.add("b")
    producer.push([policy("b")], DELETED)
    assert few.pushes(2) == [("Policy", ["a"], UPDATED), ("Policy", ["b"], DELETED)]
    assert len(bus._listeners) == 1


def test_unsubscribing(bus, producer, consumer):
    gone, staying = Calls(), Calls()
    for callback in (gone, staying, staying):
        consumer.register(callback, "Policy")
    consumer.unsubscribe(gone, "Policy")
    with pytest.raises(callbacks.CallbackNotFound):
        consumer.unsubscribe(gone, "Policy")
    producer.push([policy()], CREATED)
    producer.push([policy()], DELETED)
    assert [event for _, _, event in staying.pushes(2)] == [CREATED, DELETED]
    assert not gone
    consumer.unsubscribe_all()
    assert not bus.is_heard("neutron-vo-Policy-1.10")


def test_each_agent_gets_the_rules_that_its_version_knows(bus, producer, agents):
    """Versions that cannot be produced cost nobody else their push."""
    heard = {version: Calls() for version in ("1.0", "1.1", "1.2", "1.9")}
    for version, calls in heard.items():
        consumer = consumer_of(bus, old_policy_class(version))
        consumer.register(calls, "Policy")
        agents.append(consumer.resource_versions)
    agents += [{"Policy": version} for version in ("0.9", "1.5", "1.11", "2.0", "latest")]
    pushed = policy()
    producer.push([pushed], UPDATED)
    received = {version: calls.wait_for(1)[0][2][0] for version, calls in heard.items()}
    assert {v: (one.VERSION, len(one.rules)) for v, one in received.items()} == {
        "1.0": ("1.0", 1),
        "1.1": ("1.1", 2),
        "1.2": ("1.2", 3),
        "1.9": ("1.9", 3),
    }
    assert pushed.rules == RULES


def test_pulls_come_in_the_consumers_version(bus, producer, stored):
    stored.update(a=policy("a"), b=policy("b", name="tin"))
    old = consumer_of(bus, old_policy_class("1.0"))
    assert old.pull("Policy", "a").rules == RULES[:1]
    assert [one.id for one in old.bulk_pull("Policy", {"name": "tin"})] == ["b"]
    assert [one.VERSION for one in old.bulk_pull("Policy")] == ["1.0", "1.0"]
    with pytest.raises(callbacks.ResourceNotFound):
        old.pull("Policy", "c")


@pytest.mark.parametrize("version", ["1.5", "1.11", "2.0", "0.1", "new"])
def test_a_version_that_cannot_be_produced_is_a_named_error(bus, producer, stored, version):
    stored["p"] = policy()
    with pytest.raises(callbacks.IncompatibleResourceVersion, match=version):
        consumer_of(bus, old_policy_class(version)).pull("Policy", "p")


def test_an_unknown_type_or_event_is_a_named_error(bus, producer, consumer):
    class Mystery(callbacks.Resource):
        pass

    with pytest.raises(callbacks.InvalidResourceType, match=r"known types are .*Network"):
        consumer.register(Calls(), "Mystery")
    with pytest.raises(callbacks.InvalidResourceType, match="Mystery"):
        consumer_of(bus, Mystery).pull("Mystery", "m")
    with pytest.raises(callbacks.InvalidResourceType, match="Mystery"):
        producer.push([policy(), Mystery(id="m")], CREATED)
    with pytest.raises(InvalidInput, match="Unknown event"):
        producer.push([policy()], "changed")


def test_a_type_has_one_provider_which_must_return_that_type(producer, consumer):
    def provider(kind, id, context):
        return Port(id=id) if id == "port" else policy()

    producer.provide(provider, "Port")
    with pytest.raises(callbacks.CallbacksMaxLimitReached):
        producer.provide(provider, "Port")
    assert [one.id for one in consumer.bulk_pull("Port", {"id": ["port"]})] == ["port"]
    with pytest.raises(InvalidInput, match="only by id"):
        consumer.bulk_pull("Port")
    with pytest.raises(callbacks.CallbackWrongResourceType):
        consumer.pull("Port", "other")
    producer.unprovide(provider, "Port")
    with pytest.raises(callbacks.CallbackNotFound):
        consumer.pull("Port", "port")


def test_plain_versioned_objects_travel_with_their_children(bus, producer, agents):
    @base.VersionedObjectRegistry.register
    class Spoke(base.VersionedObject):
        VERSION = "1.1"
        fields = {"length": fields.IntegerField()}

    @base.VersionedObjectRegistry.register
    class Wheel(base.VersionedObject):
        fields = {"id": fields.StringField(), "spokes": fields.ListOfObjectsField("Spoke")}

    calls = Calls()
    producer.register_resource_class(Wheel)
    consumer_of(bus, Wheel).register(calls, "Wheel")
    producer.push([Wheel(id="w", spokes=[Spoke(length=3)])], CREATED)
    assert calls.wait_for(1)[0][2][0].spokes[0].length == 3


class TestCache:
    @pytest.fixture
    def changes(self):
        return Calls()

    @pytest.fixture
    def watch(self, consumer, changes):
        def watch(filters):
            cache = ResourceCache(consumer, "Policy", filters, changes)
            assert cache.synced.wait(60)
            return cache

        return watch

    @pytest.fixture
    def push(self, producer, consumer):
        """Returns once the callbacks registered so far have had the push."""

        def push(resource, event=UPDATED):
            last = Calls()
            consumer.register(last, "Policy")
            producer.push([resource], event)
            last.wait_for(1)
            consumer.unsubscribe(last, "Policy")

        return push

    def test_a_push_that_overtakes_a_pull_wins(self, watch, push, producer, changes):
        def slow(kind, filters, context):
            push(policy(revision=6))
            return [policy(revision=5)]

        cache = watch(None)
        producer._bulk_providers["Policy"] = slow
        assert cache.get("p").revision_number == 6
        assert [call[2][0].revision_number for call in changes] == [6]

    def test_a_pull_that_overtakes_its_push_is_announced(self, watch, push, stored, changes):
        stored["p"] = policy(revision=5)
        cache = watch({})
        stored["p"] = policy(revision=6)
        cache.resync()
        push(policy(revision=6))
        assert cache.get("p").revision_number == 6
        assert [(c[2][0].revision_number, c[3]) for c in changes] == [(5, CREATED), (6, UPDATED)]

    def test_a_deleted_resource_stays_deleted(self, watch, push, stored, changes):
        cache = watch({})
        push(policy("p"), CREATED)
        for id in ("p", "never seen"):
            push(policy(id), DELETED)
            push(policy(id, revision=9))
        stored["p"] = policy(revision=9)
        cache.resync()
        assert cache.all() == []
        assert [event for _, _, event in changes.pushes(2)] == [CREATED, DELETED]

    def test_a_resource_leaves_and_returns_as_it_matches(self, watch, push):
        cache = watch({"name": ["gold"]})
        push(policy(revision=1))
        push(policy(revision=3, name="tin"))
        push(policy(revision=2))
        assert cache.get("p") is None
        push(policy(revision=4))
        assert cache.get("p").revision_number == 4

    @pytest.mark.parametrize("filters", [None, {}, {"name": ["gold"]}])
    def test_a_resync_finds_what_lost_pushes_held(self, watch, stored, changes, filters):
        stored.update(a=policy("a"), b=policy("b"))
        cache = watch(filters)
        assert cache.get_many("abc").keys() == {"a", "b"}
        stored.update(a=policy("a", revision=2), c=policy("c"))
        del stored["b"]
        cache.resync()
        assert {one.id: one.revision_number for one in cache.all()} == {"a": 2, "c": 1}
        assert changes.pushes(4)[-1] == ("Policy", ["b"], DELETED)

    def test_without_filters_it_follows_only_what_was_asked_for(self, watch, push, stored):
        stored.update(a=policy("a"), b=policy("b"))
        cache = watch(None)
        cache.get_many("ab")
        cache.keep_only(["a"])
        for id in "abc":
            push(policy(id, revision=2))
        assert [(one.id, one.revision_number) for one in cache.all()] == [("a", 2)]

    def test_a_second_cache_of_a_type_is_filled_too(self, watch, stored):
        stored["p"] = policy()
        watch({"name": ["tin"]})
        assert eventually(watch({}).all)[0].id == "p"
