"""The rules of Nova's events, against a stand-in for its one route."""

import http.server
import json
import threading
import uuid

import pytest

from ml2core.api import ConfigError, RequestContext, constants
from ml2core.rpc import PluginClient
from ml2core.testing.cloud import Insides
from tests.processes import ServerProcess, eventually
from tests.services.routing import Site
from tests.statements import counting

PLUGGED, UNPLUGGED, CHANGED, DELETED = "vif-plugged", "vif-unplugged", "changed", "vif-deleted"


class Nova(http.server.ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.ini = (
            "[nova]\nauth_type = admin_token\ntoken = t\n"
            f"endpoint = http://127.0.0.1:{self.server_port}/v2.1\n"
        )
        #: The events of each request, and those of them that were accepted.
        self.batches, self.events = [], []
        #: Gives a batch's status and body, or None to accept it.
        self.answer = lambda batch: None


class Handler(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        assert (self.path, self.headers["X-Auth-Token"]) == ("/v2.1/os-server-external-events", "t")
        batch = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["events"]
        self.server.batches.append(batch)
        self.server.request_id = self.headers["X-OpenStack-Request-ID"]
        if (answer := self.server.answer(batch)) is None:
            self.server.events += batch
            answer = 200, {"events": [each | {"code": 200} for each in batch]}
        self.send_response(answer[0])
        self.end_headers()
        self.wfile.write(json.dumps(answer[1]).encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def nova():
    with Nova() as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def cloud(start, nova):
    return start(nova.ini + "[DEFAULT]\nservice_plugins = router\n")


@pytest.fixture
def agent(cloud):
    return cloud.agent("h1")


@pytest.fixture
def heard(cloud, nova):
    """Delivers what is owed, and gives the short names of the events since the last call."""

    def heard():
        Insides(cloud).skip_waits()
        cloud.drain()
        events, nova.events = nova.events, []
        return [each["name"].removeprefix("network-") for each in events]

    return heard


def vm_port(cloud, network=None, **more):
    return cloud.port(network, host="h1", device_id=str(uuid.uuid4()), **more)


def set_status(cloud, port, status):
    cloud.core.update_port_status(RequestContext(), port["id"], status)


def test_a_port_s_life_in_nova_s_format(cloud, agent, nova):
    port = vm_port(cloud)
    about = {"server_uuid": port["device_id"], "tag": port["id"]}
    agent.port_up(port)
    assert nova.batches == []
    cloud.drain()
    agent.port_down(port)
    cloud.update("port", port, name="x")
    cloud.drain()
    reply = cloud.request("DELETE", f"ports/{port['id']}")
    cloud.drain()
    assert nova.events == [
        {"name": "network-vif-plugged", "status": "completed", **about},
        {"name": "network-vif-unplugged", "status": "completed", **about},
        {"name": "network-changed", **about},
        {"name": "network-vif-deleted", **about},
    ]
    assert nova.request_id == reply.headers["x-openstack-request-id"]


def test_which_changes_of_status_are_told(cloud, agent, nova):
    port, told = vm_port(cloud), {}
    for before in constants.PORT_STATUSES:
        for after in constants.PORT_STATUSES:
            set_status(cloud, port, before)
            cloud.drain()
            nova.events.clear()
            set_status(cloud, port, after)
            cloud.drain()
            for event in nova.events:
                told[before, after] = event["name"][8:], event["status"]
    assert told == {
        ("DOWN", "ACTIVE"): (PLUGGED, "completed"),
        ("BUILD", "ACTIVE"): (PLUGGED, "completed"),
        ("DOWN", "ERROR"): (PLUGGED, "failed"),
        ("BUILD", "ERROR"): (PLUGGED, "failed"),
        ("ACTIVE", "DOWN"): (UNPLUGGED, "completed"),
    }


def test_only_a_server_s_ports_are_told_of(cloud, agent, heard):
    for owner, device in (("compute:nova", "vm-1"), ("compute:nova", ""), ("x", str(uuid.uuid4()))):
        port = cloud.port(host="h1", device_owner=owner, device_id=device)
        agent.port_up(port)
        cloud.update("port", port, name="x")
        cloud.delete("port", port)
    assert heard() == []
    port = vm_port(cloud)
    cloud.update("port", port, device_id="", device_owner="")
    assert heard() == []


def test_every_update_is_told_but_a_refused_one(cloud, agent, heard):
    port = vm_port(cloud)
    assert cloud.update("port", port)["revision_number"] == port["revision_number"]
    assert heard() == [CHANGED]
    refused = {"port": {"name": "x", "security_groups": [str(uuid.uuid4())]}}
    assert cloud.request("PUT", f"ports/{port['id']}", refused).status == 404
    cloud.update("network", {"id": port["network_id"]}, name="x")
    assert heard() == []


def test_a_move_is_told_only_when_the_port_is_bound_again(cloud, agent, heard, monkeypatch):
    agent.port_up(port := vm_port(cloud))
    heard()
    cloud.agent("h2")
    driver, before_binding = cloud.driver("openvswitch"), []
    bind = driver.bind_port
    monkeypatch.setattr(driver, "bind_port", lambda c: (before_binding.extend(heard()), bind(c)))
    cloud.update("port", port, {"binding:host_id": "h2"})
    assert (before_binding, heard()) == ([UNPLUGGED], [CHANGED])
    set_status(cloud, port, "ACTIVE")
    assert heard() == [PLUGGED]


def test_dhcp_does_not_end_the_wait_of_a_live_migration(cloud, agent, heard):
    context, dhcp = RequestContext(), constants.DHCP_ENTITY
    for profile, expected in (({}, [PLUGGED]), ({"migrating_to": "h2"}, [])):
        port = vm_port(cloud, **{"binding:profile": profile})
        cloud.core.add_provisioning_component(context, port["id"], "port", dhcp)
        agent.port_up(port)
        assert heard() == []
        cloud.core.provisioning_complete(context, port["id"], "port", dhcp)
        assert (cloud.show("port", port)["status"], heard()) == ("ACTIVE", expected)


def test_a_target_s_plug_is_told_unless_the_move_was_given_up(cloud, agent, heard):
    cloud.agent("h2")
    port, target = vm_port(cloud), PluginClient(cloud.core.bus, "h2")
    bindings = f"ports/{port['id']}/bindings"
    target.update_device_list([port["id"]])
    assert heard() == [PLUGGED]
    cloud.call("POST", bindings, {"binding": {"host": "h2"}})
    target.update_device_list([port["id"]])
    cloud.update("port", port, name="meanwhile")
    assert heard() == [PLUGGED, CHANGED]
    target.update_device_list([port["id"]])
    cloud.call("DELETE", f"{bindings}/h2")
    assert heard() == []


def test_a_floating_ip_changes_the_servers_that_gain_or_lose_it(cloud, agent, nova):
    site = Site(cloud)
    site.router()
    one, other = vm_port(cloud, site.private), vm_port(cloud, site.private)

    def told():
        cloud.drain()
        events, nova.events = nova.events, []
        assert all(each["name"] == "network-changed" for each in events)
        return [(each["server_uuid"], each["tag"]) for each in events]

    first, second = ((port["device_id"], port["id"]) for port in (one, other))
    site.floating()
    site.floating(port_id=cloud.port(site.private)["id"])
    assert told() == []
    floating = site.floating(port_id=one["id"]).body["floatingip"]
    assert told() == [first]
    cloud.core.update_status(RequestContext(), "floatingip", floating["id"], "ACTIVE")
    assert told() == []
    cloud.update("floatingip", floating, port_id=other["id"])
    assert told() == [first, second]
    cloud.delete("floatingip", floating)
    assert told() == [second]


@pytest.mark.parametrize(
    "outage", [(503, ""), (500, {}), (403, {}), (404, {}), (400, "<html>"), (200, "<html>")]
)
def test_an_event_outlives_an_outage(cloud, agent, nova, heard, outage):
    nova.answer = lambda batch: outage
    agent.port_up(vm_port(cloud))
    assert heard() == [] and nova.batches
    nova.answer = lambda batch: None
    assert heard() == [PLUGGED]
    assert not Insides(cloud).is_owed()


def test_a_plugged_that_is_no_longer_true_is_not_sent(cloud, agent, nova, heard):
    def after_outage(*steps):
        nova.answer = lambda batch: (503, "")
        agent.port_up(port := vm_port(cloud))
        for step in steps:
            heard()
            step(port)
        nova.answer = lambda batch: None
        return heard()

    def update(changes):
        return lambda port: cloud.update("port", port, changes)

    assert after_outage(update({"name": "x"})) == [PLUGGED, CHANGED]
    assert after_outage(agent.port_down) == [UNPLUGGED]
    assert after_outage(agent.port_down, agent.port_up) == [UNPLUGGED, PLUGGED]
    assert after_outage(update({"binding:host_id": "h2"})) == [UNPLUGGED, CHANGED]
    assert after_outage(update({"device_id": str(uuid.uuid4())})) == [CHANGED]
    assert after_outage(lambda port: cloud.delete("port", port)) == [DELETED]


@pytest.mark.parametrize(("refusal", "is_kept"), [((400, {"badRequest": {}}), 0), ((500, {}), 1)])
def test_one_bad_event_does_not_sink_its_batch(cloud, agent, nova, refusal, is_kept):
    ports = [vm_port(cloud) for _ in range(3)]
    bad = ports[1]["id"]
    nova.answer = lambda batch: refusal if any(each["tag"] == bad for each in batch) else None
    for port in ports:
        agent.port_up(port)
    cloud.drain()
    assert len(nova.batches[0]) == 3
    assert [each["tag"] for each in nova.events] == [ports[0]["id"], ports[2]["id"]]
    assert Insides(cloud).is_owed("nova") == is_kept


def test_an_event_for_a_server_that_nova_lacks_is_not_repeated(cloud, agent, nova, heard, caplog):
    nova.answer = lambda batch: (207, {"events": [batch[0] | {"code": 404}]})
    agent.port_up(vm_port(cloud))
    heard(), heard()
    assert len(nova.batches) == 1
    assert "give the account in [nova] the role admin" in caplog.text


@pytest.mark.parametrize(
    ("off", "left"), [("status", [CHANGED, DELETED]), ("data", [PLUGGED, UNPLUGGED])]
)
def test_each_sort_can_be_turned_off(start, nova, off, left):
    cloud = start(f"{nova.ini}[DEFAULT]\nnotify_nova_on_port_{off}_changes = false\n")
    agent = cloud.agent("h1")
    port = vm_port(cloud)
    for step in (agent.port_up, agent.port_down, lambda port: cloud.update("port", port)):
        step(port)
        cloud.drain()
    cloud.delete("port", port)
    cloud.drain()
    assert [each["name"][8:] for each in nova.events] == left


def test_without_nova_nothing_is_owed_and_with_it_a_create_costs_the_same(start, nova, caplog):
    off, on = start("[DEFAULT]\nnotify_nova_on_port_data_changes = true"), start(nova.ini)
    assert caplog.text.count("Nova gets no events") == 1
    off.agent("h1").port_up(port := vm_port(off))
    assert not Insides(off).is_owed("nova")
    counts = []
    for cloud in (off, on):
        vm_port(cloud, {"id": port["network_id"]})
        with counting(cloud) as statements:
            vm_port(cloud, {"id": port["network_id"]})
        counts.append(len(statements))
    assert counts[0] == counts[1]


def test_mistakes_are_named_at_the_start(start, nova, caplog):
    with pytest.raises(ConfigError, match=r"\[nova\] auth_type: 'pasword' is not one of"):
        start("[nova]\nauth_type = pasword")
    start("[ml2]\nmechanism_drivers = linuxbridge")
    assert "vif_type=bridge" not in caplog.text
    start(nova.ini + "[ml2]\nmechanism_drivers = linuxbridge")
    assert "vif_type=bridge" in caplog.text


def test_config_check_warns_of_linux_bridge(tmp_path, nova):
    checked = ServerProcess(tmp_path, nova.ini).ml2("config", "check")
    assert checked.returncode == 0
    assert "warning: [ml2] mechanism_drivers has linuxbridge" in checked.stdout


def test_a_hung_nova_delays_no_request_and_a_crash_loses_no_event(tmp_path, nova):
    thaw = threading.Event()
    nova.answer = lambda batch: thaw.wait() and (503, "")
    with ServerProcess(tmp_path, nova.ini + "[journal]\nlease_seconds = 1\n") as server:
        port = vm_port(server)
        server.update("port", port, name="x")
        eventually(lambda: nova.batches)
        server.delete("port", port)
        server.kill()
        nova.answer = lambda batch: None
        thaw.set()
        server.start()
        eventually(lambda: len(nova.events) == 2)
    assert [each["name"][8:] for each in nova.events] == [CHANGED, DELETED]
