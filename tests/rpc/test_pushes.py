"""The server's pushes, which go through the journal."""

import subprocess
import sys
import time

import pytest
from oslo_versionedobjects import base, fields

from ml2core.api import BadRequest, RequestContext
from ml2core.db.tables import journal
from ml2core.journal.backlog import Backlog, Selection
from ml2core.rpc import PluginClient
from ml2core.rpc.callbacks import (
    CREATED,
    DELETED,
    UPDATED,
    ConsumerRegistry,
    Network,
    Resource,
    ResourceCache,
    ResourceNotFound,
    Subnet,
)
from tests.processes import eventually
from tests.statements import counting

from .support import Calls, Policy, agent_state, old_policy_class, policy


def listen(cloud, *types):
    consumer, calls = ConsumerRegistry(cloud.core.bus), Calls()
    for each in types:
        if not isinstance(each, str):
            consumer.register_resource_class(each)
        consumer.register(calls, each if isinstance(each, str) else each.obj_name())
    return calls


def test_each_change_is_pushed_in_order_with_its_request(cloud):
    calls = listen(cloud, "Network")
    reply = cloud.request("POST", "networks", {"networks": [{"name": "a"}, {"name": "b"}]})
    a, b = reply.body["networks"]
    cloud.subnet(a)
    cloud.delete("network", b)
    assert not calls
    cloud.drain()
    assert calls.pushes(3) == [
        ("Network", [a["id"], b["id"]], CREATED),
        ("Network", [a["id"]], UPDATED),
        ("Network", [b["id"]], DELETED),
    ]
    assert calls[0][0].request_id == reply.headers["x-openstack-request-id"]
    assert calls[0][2][0].segments[0]["segmentation_id"] == a["provider:segmentation_id"]


def test_a_change_that_cannot_be_pushed_holds_up_only_its_own_resource(cloud):
    def convert(view):
        return view | {"mtu": "wide" if view["name"] == "bad" else view["mtu"]}

    cloud.core.producer.publish("Network", "network", convert)
    calls = listen(cloud, "Network")
    first, bad, last = (cloud.network(name=name) for name in ("first", "bad", "last"))
    cloud.update("network", bad, name="good")
    cloud.drain()
    assert calls.pushes(2) == [("Network", [each["id"]], CREATED) for each in (first, last)]
    with cloud._server.database.engine.connect() as connection:
        owed = connection.execute(journal.select().order_by(journal.c.id)).all()
    assert [(row.resource_id, row.attempts) for row in owed] == [(bad["id"], 1), (bad["id"], 0)]
    assert "wide" in owed[0].last_error


def test_a_change_that_cannot_be_pushed_makes_none_wait_for_a_later_one(cloud):
    def convert(view):
        return view | {"revision_number": "late"}

    cloud.core.producer.publish("Port", "port", convert)
    calls = listen(cloud, "Network", "Port")
    network, other = cloud.network(), cloud.network()
    port = cloud.port(network)
    cloud.drain()
    cloud.port(other)
    cloud.update("network", network, name="new")
    cloud.delete("port", port)
    # Only this waits for the port's create.
    cloud.delete("network", network)
    cloud.drain()
    owed = Backlog(cloud._server.database).calls(Selection())
    assert "update_network_postcommit" not in [call.hook for call in owed]
    assert calls.pushes(3)[2] == ("Network", [network["id"]], UPDATED)


def test_a_pull_and_a_push_both_equal_what_the_api_shows(cloud, agent_on, network):
    agent_on("h1")
    calls, consumer = listen(cloud, "Port"), ConsumerRegistry(cloud.core.bus)
    port = cloud.port(network, host="h1")
    cloud.port(network)
    cloud.drain()
    pushed = calls.wait_for(2)[1][2][0].to_document()
    [in_bulk] = consumer.bulk_pull("Port", {"binding:host_id": "h1"})
    assert pushed == in_bulk.to_document() == consumer.pull("Port", port["id"]).to_document()
    assert pushed.pop("binding_levels")[0]["bound_driver"] == "openvswitch"
    assert pushed == port
    assert [s.to_document() for s in consumer.bulk_pull("Subnet")] == cloud.search("subnet")
    with pytest.raises(ResourceNotFound):
        consumer.pull("Port", "nothing")
    with pytest.raises(BadRequest, match="colour"):
        consumer.bulk_pull("Port", {"colour": ["red"]})


def test_a_cache_follows_a_hosts_ports(cloud, agent_on, network):
    agent_on("h1")
    leaving = cloud.port(network, host="h1")
    cache = ResourceCache(ConsumerRegistry(cloud.core.bus), "Port", {"binding:host_id": ["h1"]})
    eventually(lambda: cache.get(leaving["id"]))
    cloud.update("port", leaving, {"binding:host_id": "h2"})
    coming = cloud.port(network, host="h1")
    cloud.drain()
    eventually(lambda: [port.id for port in cache.all()] == [coming["id"]])


def test_a_third_partys_push_follows_its_commit(cloud):
    producer, calls = cloud.core.producer, listen(cloud, Policy, "Network", "Subnet")
    producer.register_resource_class(Policy)
    with pytest.raises(ZeroDivisionError), cloud.core.transaction():
        producer.push([policy("rolled back")], CREATED)
        raise ZeroDivisionError
    mixed = [Network(id="a"), policy("c"), Network(id="b"), Subnet(id="s"), policy("d" * 99)]
    with cloud.core.transaction():
        producer.push(mixed, UPDATED, RequestContext(request_id="req-cause"))
    cloud.drain()
    assert sorted(calls.pushes(3)) == [
        ("Network", ["a", "b"], UPDATED),
        ("Policy", ["c", "d" * 99], UPDATED),
        ("Subnet", ["s"], UPDATED),
    ]
    assert {call[0].request_id for call in calls} == {"req-cause"}


def test_a_stored_kind_is_published_in_two_lines(cloud):
    class Agent(Resource):
        pass

    cloud.core.producer.register_resource_class(Agent)
    cloud.core.producer.publish("Agent", "agent", complete=lambda all: all[0].update(pulled=True))
    calls = listen(cloud, Agent)
    cloud.heartbeat("h1")
    cloud.drain()
    [pushed] = calls.wait_for(1)[0][2]
    consumer = ConsumerRegistry(cloud.core.bus)
    consumer.register_resource_class(Agent)
    assert consumer.pull("Agent", pushed.id).extensions == pushed.extensions | {"pulled": True}


def test_an_old_version_is_pushed_for_as_long_as_its_agent_may_be_there(start, monkeypatch):
    """Only the first server ever hears the agent's versions."""
    first, cloud = start(), start()
    state = agent_state("h1", resource_versions={"Policy": "1.1"})
    PluginClient(first.core.bus, "h1").report_state(state)
    cloud.update("agent", cloud.search("agent")[0], admin_state_up=False)
    cloud.core.producer.register_resource_class(Policy)
    calls, clock = listen(cloud, old_policy_class("1.1")), time.time

    def push_after(seconds, id):
        monkeypatch.setattr(time, "time", lambda: clock() + seconds)
        cloud.core.producer.push([policy(id)], UPDATED)
        cloud.drain()

    push_after(0, "alive")
    push_after(140, "late")
    push_after(160, "gone")
    PluginClient(cloud.core.bus, "h1").report_state(agent_state("h1"))
    push_after(160, "back")
    assert [ids for _, ids, _ in calls.pushes(3)] == [["alive"], ["late"], ["back"]]
    assert len(calls[0][2][0].rules) == 2


def test_one_agent_is_read_for_each_set_of_versions(cloud, agent_on):
    def in_use():
        return sorted(each["Port"] for each in cloud._server.plugin.agents.resource_versions())

    for host, version in (("h1", "1.0"), ("h2", "1.0"), ("h3", "1.1"), ("h4", "1.0")):
        agent_on(host, resource_versions={"Port": version})
    agent_on("h3")
    assert in_use() == ["1.0", "1.1"]
    agent_on("h3", resource_versions={"Port": "1.0"})
    assert in_use() == ["1.0"]


def test_a_write_costs_nothing_unheard_and_one_statement_heard(cloud):
    cloud.network(name="the first brings the default security group")
    with counting(cloud) as unheard:
        cloud.network()
    listen(cloud, "Network")
    with counting(cloud) as heard:
        cloud.network()
    assert not [each for each in unheard if "journal" in each]
    assert len(heard) == len(unheard) + 1


def test_a_server_with_no_broker_never_loads_the_messaging_libraries(tmp_path):
    program = (
        "import sys; from ml2core.testing import Cloud\n"
        "with Cloud(sys.argv[1], background=True) as cloud: cloud.port(host='h')\n"
        "print([m for m in ('oslo_messaging', 'oslo_versionedobjects') if m in sys.modules])"
    )
    assert subprocess.check_output([sys.executable, "-c", program, tmp_path], text=True) == "[]\n"


def test_with_the_broker_down_writes_succeed_and_their_pushes_are_kept(start, closed_port):
    cloud = start(f"[DEFAULT]\ntransport_url = rabbit://127.0.0.1:{closed_port}/")
    network = cloud.network()
    # Only the default group's rules are done with: nobody follows their feed.
    assert cloud.drain() == len(cloud.search("security-group-rule"))
    calls = Backlog(cloud._server.database).calls(Selection())
    [call] = [each for each in calls if each.resource_id == network["id"]]
    assert call.state == "retrying"
    assert "transport_url" in call.last_error


class Rule(Resource):
    VERSION = "1.0"
    fields = {"rate": fields.IntegerField()}


class Plan(Resource):
    VERSION = "1.0"
    fields = {"first": fields.ObjectField("Rule"), "rules": fields.ListOfObjectsField("Rule")}


class Plain(base.VersionedObject):
    """Not in oslo's own registry either."""

    VERSION = "1.0"
    fields = {"id": fields.StringField(), "plan": fields.ObjectField("Plan", nullable=True)}


def test_child_objects_and_plain_versioned_objects_travel(cloud):
    consumer, calls = ConsumerRegistry(cloud.core.bus), Calls()
    for cls in (Rule, Plan, Plain):
        cloud.core.producer.register_resource_class(cls)
        consumer.register_resource_class(cls)
    consumer.register(calls, "Plain")
    sent = Plain(id="a", plan=Plan(id="p", first=Rule(rate=1), rules=[Rule(rate=2)]))
    cloud.core.producer.provide(lambda *_, context: sent, "Plain")
    cloud.core.producer.push([sent, Plain(id="b", plan=None)], UPDATED)
    assert cloud.drain() == 2
    pushed, bare = calls.wait_for(1)[0][2]
    assert bare.plan is None
    for got in (pushed, consumer.pull("Plain", "a"), *consumer.bulk_pull("Plain", {"id": ["a"]})):
        assert (got.plan.first.rate, got.plan.rules[0].rate) == (1, 2)
