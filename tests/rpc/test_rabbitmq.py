"""Real servers, agents in processes of their own, and RabbitMQ between them."""

import contextlib
import json
import os
import subprocess
import sys
import threading
import uuid
from pathlib import Path

import oslo_messaging
import pytest
from oslo_config import cfg

from ml2core import config
from ml2core.api import RequestContext, ServiceUnavailable
from ml2core.journal.backlog import Backlog, Selection
from ml2core.rpc import MessageBus, PluginClient, topics
from ml2core.rpc.callbacks import ConsumerRegistry, ResourceCache
from tests.processes import ServerProcess, eventually, install

from .support import Calls, agent_state, endpoint, old_policy_class, table_from_api

pytestmark = pytest.mark.rabbitmq

on_sqlite = pytest.mark.parametrize("database", ["sqlite"], indirect=True)

ROOT = Path(__file__).parents[2]

# A third party's package, which pushes a Policy named after each new network.
ACME = f"""
    import sys

    from ml2core.api import MechanismDriver

    sys.path.insert(0, {str(ROOT)!r})
    from tests.rpc.support import Policy, policy


    class Acme(MechanismDriver):
        def initialize(self):
            self.core.producer.register_resource_class(Policy)

        def create_network_precommit(self, context):
            self.core.producer.push([policy(context.current["name"])], "created")
"""


@pytest.fixture
def cleanup():
    with contextlib.ExitStack() as stack:
        yield stack


@pytest.fixture
def ini(rabbitmq, tmp_path):
    path = tmp_path / "bus.ini"
    path.write_text(f"[DEFAULT]\ntransport_url = {rabbitmq.url}\nhost = test-{uuid.uuid4()}\n")
    return path


@pytest.fixture
def bus(ini):
    with contextlib.closing(MessageBus(config.load([f"--config-file={ini}"]))) as bus:
        yield bus


@pytest.fixture
def serve(ini, tmp_path, cleanup):
    def serve(more=""):
        return cleanup.enter_context(ServerProcess(tmp_path, f"{ini.read_text()}{more}"))

    return serve


class Program:
    """A Python program that prints lines of JSON."""

    def __init__(self, cleanup, folder, *arguments):
        self._output = folder / f"{uuid.uuid4()}.out"
        with self._output.open("w") as output:
            self._process = subprocess.Popen([sys.executable, *arguments], stdout=output)
        cleanup.callback(self.kill)

    def kill(self):
        self._process.kill()
        self._process.wait()

    def lines(self):
        return [json.loads(line) for line in self._output.read_text().split("\n")[:-1]]


@pytest.fixture
def watch(ini, tmp_path, cleanup):
    watcher = ROOT / "examples" / "fdb_watcher.py"
    return lambda: Program(cleanup, tmp_path, watcher, "--config-file", ini, "--json")


def wait_for_table(watcher, server):
    expected = {
        network: {at: sorted(map(list, entries)) for at, entries in endpoints.items()}
        for network, endpoints in table_from_api(server).items()
    }
    eventually(lambda: watcher.lines()[-1:] == [expected], 90)
    return expected


def once_served(call):
    """The server joins the bus in the background, after it has begun to answer HTTP."""

    def attempt():
        with contextlib.suppress(ServiceUnavailable):
            return call()

    return eventually(attempt, 90)


def plug(server, bus, network, host):
    agent = PluginClient(bus, host, timeout=5)
    once_served(lambda: agent.report_state(agent_state(host)))
    port = server.port(network, host=host)
    once_served(lambda: agent.update_device_list([port["id"]]))
    return port


def test_old_and_new_agents_each_get_their_own_version(rabbitmq, serve, bus, tmp_path, cleanup):
    entry_points = "[ml2core.mechanism_drivers]\nacme = acme:Acme"
    install(tmp_path / "site", "acme", ACME, entry_points)
    servers = [serve("agent_down_time = 3\n[ml2]\nmechanism_drivers = acme") for _ in range(2)]
    program = Path(__file__).with_name("plain_agent.py")
    old, new = (Program(cleanup, tmp_path, program, rabbitmq.url, v, v) for v in ("1.1", "1.10"))
    # It sends no heartbeat, so it hears the old topic only while somebody else needs that.
    eavesdropper, overheard = ConsumerRegistry(bus), Calls()
    eavesdropper.register_resource_class(old_policy_class("1.1"))
    eavesdropper.register(overheard, "Policy", on_connect=(joined := Calls()))
    eventually(lambda: joined and len(servers[0].search("agent", "alive=true")) == 2, 90)

    def received(agent):
        shapes = [
            (p["versioned_object.version"], p["versioned_object.data"]) for p in agent.lines()
        ]
        return sorted((data["id"], version, len(data["rules"])) for version, data in shapes)

    names = [f"n{number}" for number in range(6)]
    for number, name in enumerate(names):
        servers[number % 2].network(name=name)
    eventually(lambda: received(old) == [(name, "1.1", 2) for name in names])
    eventually(lambda: received(new) == [(name, "1.10", 3) for name in names])

    old.kill()

    def old_topic_is_silent():
        for server in servers:
            server.network(name=(name := str(uuid.uuid4())))
            eventually(lambda: name in [each[0] for each in received(new)])
        # The marker queues behind whatever the servers have sent to the old topic.
        marker = old_policy_class("1.1")(id="marker").obj_to_primitive()
        arguments = {"resource_list": [marker], "event_type": "updated"}
        bus.cast(None, "neutron-vo-Policy-1.1", "push", arguments, version="1.1", fanout=True)
        eventually(lambda: overheard and overheard[-1][2][0].id == "marker")
        count = len(overheard)
        overheard.clear()
        return count == 1

    assert not old_topic_is_silent()
    eventually(old_topic_is_silent)
    assert old_topic_is_silent()


def test_a_killed_watcher_catches_up_with_what_it_missed(serve, bus, watch):
    watcher, steady, server = watch(), watch(), serve("api_workers = 2")
    server.subnet(network := server.network())
    ports = [plug(server, bus, network, host) for host in ("h1", "h1", "h2")]
    before = wait_for_table(watcher, server)
    watcher.kill()
    server.delete("port", ports[2])
    server.update("port", ports[0], fixed_ips=[{"ip_address": "192.0.2.200"}])
    plug(server, bus, network, "h3")
    # Once another watcher has had the messages, only the query can bring the news.
    wait_for_table(steady, server)
    after = wait_for_table(watch(), server)
    assert before[network["id"]].keys() == {endpoint("h1"), endpoint("h2")}
    assert after[network["id"]].keys() == {endpoint("h1"), endpoint("h3")}


def test_consumers_converge_after_an_outage_of_the_broker(rabbitmq, serve, bus, watch):
    watcher, server = watch(), serve()
    server.subnet(network := server.network())
    gone, kept = (plug(server, bus, network, host) for host in ("h1", "h2"))
    cache = ResourceCache(ConsumerRegistry(bus), "Port", {})
    wait_for_table(watcher, server)
    eventually(lambda: len(cache.all()) == 2)
    # This one never pulls, so only the pushes that were held back can tell it.
    ConsumerRegistry(bus).register(pushed := Calls(), "Port", {gone["id"]})

    rabbitmq.stop()
    server.delete("port", gone)
    server.update("port", kept, fixed_ips=[{"ip_address": "192.0.2.200"}])
    # A server starts without its broker too, and serves the calls that a dead one was owed.
    server.kill()
    server = serve("[journal]\nlease_seconds = 2")
    server.port(network)
    rabbitmq.start()

    def cache_is_current():
        shown = {(port["id"], port["revision_number"]) for port in server.search("port")}
        return {(port.id, port.revision_number) for port in cache.all()} == shown

    eventually(cache_is_current, 90)
    assert wait_for_table(watcher, server)[network["id"]].keys() == {endpoint("h2")}
    eventually(lambda: "deleted" in [event for *_, event in pushed], 90)
    plug(server, bus, network, "h3")
    eventually(cache_is_current, 90)
    wait_for_table(watcher, server)


def test_a_plain_client_is_answered_in_neutrons_terms(rabbitmq, serve, bus, cleanup):
    server = serve()
    server.subnet(network := server.network())
    remote = plug(server, bus, network, "h1")
    once_served(
        lambda: bus.call(
            None, "q-plugin-l2population-query", "get_fdb_entries", {"network_ids": [network["id"]]}
        )
    )
    transport = oslo_messaging.get_rpc_transport(cfg.ConfigOpts(), rabbitmq.url)
    cleanup.callback(transport.cleanup)

    def call(topic, rpc_version, method, **arguments):
        target = oslo_messaging.Target(exchange="neutron", topic=topic, version=rpc_version)
        return oslo_messaging.get_rpc_client(transport, target).call({}, method, **arguments)

    state = {"agent_state": agent_state("h2", start_flag=True, uuid="1")}
    now = "2026-01-31T12:00:00.000000"
    assert call("q-reports-plugin", "1.4", "report_state", agent_state=state, time=now) == "new"
    port = server.port(network, host="h2")
    device = {"device": f"tap{port['id'][:11]}", "agent_id": "lb0", "host": "h2"}
    assert call("q-plugin", "1.9", "get_device_details", **device)["port_id"] == port["id"]
    call("q-plugin", "1.9", "update_device_up", **device)
    pulled = call(
        "q-plugin", "1.1", "pull", resource_type="Port", version="1.0", resource_id=port["id"]
    )
    assert pulled["versioned_object.data"]["status"] == "ACTIVE"
    query = {"network_ids": [network["id"]], "host": "h2", "source": None}
    table = call("q-plugin-l2population-query", "1.0", "get_fdb_entries", **query)
    pair = [remote["mac_address"], remote["fixed_ips"][0]["ip_address"]]
    assert table[network["id"]]["ports"] == {
        endpoint("h1"): [["00:00:00:00:00:00", "0.0.0.0"], pair]
    }
    with pytest.raises(oslo_messaging.RemoteError) as refusal:
        call("q-plugin", "1.1", "pull", resource_type="Bogus", version="1.0", resource_id="t")
    assert refusal.value.exc_type == "InvalidResourceType"
    assert "Traceback" not in server.log.read_text()


@on_sqlite
def test_two_plain_agents_on_a_host_each_get_every_notice(rabbitmq, start, ini, cleanup):
    cloud, heard = start(ini.read_text()), [[], []]
    transport = oslo_messaging.get_rpc_transport(cfg.ConfigOpts(), rabbitmq.url)
    cleanup.callback(transport.cleanup)

    class Endpoint:
        def __init__(self, names):
            self._names = names

        def port_update(self, context, port, **_):
            self._names.append(port["name"])

    target = oslo_messaging.Target("neutron", topics.PORT_UPDATE, server="shared")
    for agent_type, names in zip(("Open vSwitch agent", "NIC Switch agent"), heard, strict=True):
        state = agent_state("shared", agent_type=agent_type)
        state["configurations"]["tunneling_ip"] = "198.51.100.1"
        cloud._server.plugin.agents.report_state(RequestContext(), state)
        agent = oslo_messaging.get_rpc_server(transport, target, [Endpoint(names)])
        agent.start(override_pool_size=1)
        cleanup.callback(agent.wait)
        cleanup.callback(agent.stop)
    port = cloud.port(host="shared", name="0")
    for name in "123":
        cloud.update("port", port, name=name)
    cloud.drain()
    eventually(lambda: heard == [list("0123")] * 2)


def inflate(cloud, port, size):
    """As a release without limits could have stored it."""

    def work(write):
        options = [{"opt_name": "a", "opt_value": "x" * size, "ip_version": 4}]
        write.replace("port", [write.lock_one("port", port["id"]) | {"extra_dhcp_opts": options}])

    cloud._server.engine.write(RequestContext(), work)


@on_sqlite
def test_a_push_that_is_too_large_fails_alone_until_its_port_shrinks_or_goes(start, ini, bus):
    cloud = start(f"{ini.read_text()}[journal]\nretry_seconds = 0.1")
    backlog, pushed = Backlog(cloud._server.database), Calls()
    shrunk, deleted, other = (cloud.port(cloud.network()) for _ in range(3))
    cloud.drain()
    ConsumerRegistry(bus).register(pushed, "Port", on_connect=(joined := Calls()))
    joined.wait_for(1)

    def heard(port, event):
        return any(port["id"] in ids and event == said for _, ids, said in pushed.pushes(0))

    inflate(cloud, shrunk, 1_100_000)
    inflate(cloud, deleted, 1_100_000)
    cloud.update("port", other, name="heard")
    cloud.drain()
    eventually(lambda: heard(other, "updated"))
    owed = backlog.calls(Selection(), limit=10)
    assert {call.resource_id for call in owed} == {shrunk["id"], deleted["id"]}
    assert all("max_message_size is 1048576" in call.last_error for call in owed)

    inflate(cloud, shrunk, 10)
    cloud.delete("port", deleted)

    def nothing_is_owed():
        cloud.drain()
        return not backlog.calls(Selection(), limit=1)

    eventually(nothing_is_owed)
    eventually(lambda: heard(shrunk, "updated") and heard(deleted, "deleted"))


@on_sqlite
def test_pushes_and_pulls_may_add_up_to_more_than_the_broker_allows(start, ini, bus):
    cloud = start(ini.read_text())
    cloud._server.bus.start_serving()
    consumer, pushed = ConsumerRegistry(bus), Calls()
    consumer.register(pushed, "Port", on_connect=(joined := Calls()))
    joined.wait_for(1)
    profile, network = {"binding:profile": {"a": "x" * 4000}}, cloud.network()
    cloud.call("POST", "ports", {"ports": [{"network_id": network["id"], **profile}] * 300})
    cloud.drain()
    eventually(lambda: sum(len(ids) for _, ids, _ in pushed.pushes(0)) == 300)
    assert max(len(ids) for _, ids, _ in pushed.pushes(0)) < 64
    assert len(once_served(lambda: consumer.bulk_pull("Port"))) == 300


def test_an_answer_of_any_size_arrives_whole(bus):
    text = os.urandom(2_000_000).hex()

    def read(context):
        return {"text": text}

    bus.serve("large", [read])
    assert once_served(lambda: bus.call(None, "large", "read", {}, timeout=20)) == {"text": text}


# It answers a call while the broker is frozen, and then ends.
ANSWERING = """
import sys, threading
from ml2core import config
from ml2core.rpc import MessageBus

bus, entered = MessageBus(config.load(sys.argv[1:])), threading.Event()

def hold(context):
    print("called", flush=True)
    sys.stdin.readline()
    entered.set()

bus.serve("holding", [hold])
entered.wait()
bus.close()
"""


def test_a_frozen_broker_holds_up_no_sender_and_no_exit(rabbitmq, ini, bus, serve, cleanup):
    server, failures = serve(), []
    command = [sys.executable, "-c", ANSWERING, f"--config-file={ini}"]
    answering = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    cleanup.enter_context(answering)
    cleanup.callback(answering.kill)

    def call():
        while not any("frozen" in failure for failure in failures) and answering.poll() is None:
            with pytest.raises(ServiceUnavailable) as raised:
                bus.call(None, "holding", "hold", {}, timeout=600)
            failures.append(str(raised.value))

    plug(server, bus, network := server.network(), "h1")
    calling = threading.Thread(target=call, daemon=True)
    calling.start()
    assert answering.stdout.readline() == b"called\n"
    with rabbitmq.frozen():
        server.port(network, host="h1")
        answering.stdin.close()
        calling.join(30)
        assert "frozen" in failures[-1]
        with pytest.raises(ServiceUnavailable, match="frozen"):
            bus.cast(None, "news", "note", {})
        server.process.terminate()
        # Far more than they take, and far less than the library's own timeouts.
        assert (answering.wait(20), server.process.wait(20)) == (0, 0)
    once_served(lambda: bus.cast(None, "news", "note", {}) is None)


def test_on_connect_runs_again_after_a_restart_of_the_broker(rabbitmq, bus):
    heard = Calls()

    def note(context):
        heard()

    bus.listen("restarted", [note], on_connect=(joined := Calls()))
    assert len(joined.wait_for(1)) == 1
    rabbitmq.stop()
    rabbitmq.start()
    eventually(lambda: len(joined) > 1, 90)
    # It runs only once messages are received again, so this one cast is enough.
    bus.cast(None, "restarted", "note", {}, fanout=True)
    heard.wait_for(1)


def test_the_queue_manager_works(ini, tmp_path, serve, cleanup, monkeypatch):
    # It reads the start time of the process group's leader, and that of pytest's may have ended.
    monkeypatch.setattr(os, "getpgrp", os.getpid)
    name = f"test-{uuid.uuid4()}"
    cleanup.callback(lambda: [each.unlink() for each in Path("/dev/shm").glob(f"{name}_*")])
    with ini.open("a") as file:
        file.write(f"[oslo_concurrency]\nlock_path = {tmp_path}/locks\n")
        file.write(f"[oslo_messaging_rabbit]\nuse_queue_manager = true\nhostname = {name}\n")
    server = serve("[DEFAULT]\napi_workers = 2")
    bus = cleanup.enter_context(
        contextlib.closing(MessageBus(config.load([f"--config-file={ini}"])))
    )
    port = plug(server, bus, server.network(), "h1")
    assert server.show("port", port)["status"] == "ACTIVE"
    assert list((tmp_path / "locks").iterdir())
