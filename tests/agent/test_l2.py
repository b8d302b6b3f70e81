"""The L2 agent against a real server, with a datapath that only remembers what it was told."""

import itertools
import threading
from ipaddress import ip_address, ip_network

import pytest
from oslo_config import cfg

from ml2core.agent.l2 import L2AgentExtension
from ml2core.agent.l2.agent import EXTENSIONS, L2Agent
from ml2core.agent.l2.datapaths import GROUP
from ml2core.api import ServiceUnavailable, constants
from ml2core.api.datapath import Datapath, Forwarding, Qos, RateLimit, Remote, Rule, tap_name
from tests.processes import eventually

pytestmark = pytest.mark.parametrize("database", ["sqlite"], indirect=True)


class Memory(Datapath):
    agent_type = constants.AGENT_TYPE_LINUXBRIDGE
    vif_types = ("bridge",)
    features = frozenset({"sources", "rules", "qos"})
    sections = ("memory",)
    options = {"memory": [cfg.StrOpt("local_ip")]}

    def __init__(self, conf, commands):
        super().__init__(conf, commands)
        self.taps, self.broken, self.history = {}, {}, []

    def configurations(self):
        return {"tunnel_types": ["vxlan"], "tunneling_ip": self.conf.memory.local_ip}

    def devices(self):
        return dict(self.taps)

    def apply(self, wanted):
        self.history.append(wanted)
        return dict(self.broken)

    def port(self, port):
        ports = self.history[-1].ports if self.history else ()
        return next((each for each in ports if each.id == port["id"]), None)


class Witness(L2AgentExtension):
    def initialize(self, connection, driver_type):
        self.seen = []

    def handle_port(self, context, data):
        self.seen.append(("handle", data["port_id"]))

    def delete_port(self, context, data):
        self.seen.append(("delete", data["port_id"]))


class Faulty(L2AgentExtension):
    def qos_for(self, context, ports):
        raise ServiceUnavailable("its own backend is down")

    def handle_port(self, context, data):
        threading.Event().wait(30)


class Cable:
    """A bus whose calls can be made to fail, as they do while the server is down."""

    def __init__(self, bus):
        self._bus, self.cut, self.refused = bus, (), 0

    def __getattr__(self, name):
        return getattr(self._bus, name)

    def call(self, context, topic, method, *arguments, **options):
        if self.cut == "all" or method in self.cut:
            self.refused += 1
            raise ServiceUnavailable("no reply")
        return self._bus.call(context, topic, method, *arguments, **options)


@pytest.fixture
def cloud(start, request):
    drivers = getattr(request, "param", "linuxbridge,l2population")
    return start(
        "[DEFAULT]\nservice_plugins = qos\n[ml2]\nextension_drivers = port_security,qos\n"
        f"mechanism_drivers = {drivers}",
        background=True,
    )


@pytest.fixture
def run(cloud, load, install):
    install({GROUP: [Memory], EXTENSIONS: [Witness, Faulty]})
    agents = []

    def run(number=1, options="", taps=(), cut=()):
        conf = load(
            f"[DEFAULT]\nhost = h{number}\n[memory]\nlocal_ip = 198.51.100.{number}\n"
            f"[agent]\npolling_interval = 0.02\n{options}"
        )
        agent = L2Agent(conf, Cable(cloud.core.bus))
        agent.datapath.taps.update(taps)
        agent.bus.cut = cut
        agents.append(agent)
        agent.start()
        eventually(lambda: cloud.search("agent", f"host=h{number}"))
        return agent

    yield run
    for agent in agents:
        agent.stop()


@pytest.fixture
def network(cloud):
    cloud.subnet(network := cloud.network())
    return network


@pytest.fixture
def plug(cloud, network):
    indexes = itertools.count()

    def plug(agent, **attributes):
        port = cloud.port(network, attributes, host=agent.host)
        agent.datapath.taps[tap_name(port["id"])] = next(indexes)
        becomes(cloud, port, "ACTIVE")
        return port

    return plug


def becomes(cloud, port, status):
    eventually(lambda: cloud.show("port", port)["status"] == status)


def errors(caplog):
    return [record.getMessage() for record in caplog.records if record.levelname == "ERROR"]


def address(port):
    return port["fixed_ips"][0]["ip_address"]


def test_a_port_follows_its_device_its_admin_state_and_its_network(cloud, network, run, plug):
    agent = run()
    port, host = plug(agent), agent.datapath
    assert host.port(port).segment.segmentation_id == network["provider:segmentation_id"]
    cloud.update("network", network, mtu=1300)
    eventually(lambda: host.port(port).segment.mtu == 1300)
    for up, status in ((False, "DOWN"), (True, "ACTIVE")):
        cloud.update("port", port, admin_state_up=up)
        becomes(cloud, port, status)
        eventually(lambda up=up: host.port(port).admin_state_up == up)
    host.taps.clear()
    becomes(cloud, port, "DOWN")
    assert host.port(port) is None


def test_hosts_learn_of_each_other_and_follow_a_move_and_a_delete(cloud, network, run, plug):
    first, second = run(1), run(2)
    staying, moving = plug(first), plug(second)

    def table(agent):
        return agent.datapath.history[-1].forwarding.get(network["id"], Forwarding())

    def towards(port, endpoint):
        remote = Remote(port["mac_address"], ip_address(address(port)), ip_address(endpoint))
        return Forwarding(frozenset({ip_address(endpoint)}), frozenset({remote}))

    eventually(lambda: table(first) == towards(moving, "198.51.100.2"))
    eventually(lambda: table(second) == towards(staying, "198.51.100.1"))
    first.datapath.taps[tap_name(moving["id"])] = "waiting for the migration"
    cloud.update("port", moving, {"binding:host_id": "h1"})
    eventually(lambda: first.datapath.port(moving) and not second.datapath.port(moving))
    eventually(lambda: table(first) == table(second) == Forwarding())
    becomes(cloud, moving, "ACTIVE")
    cloud.delete("port", moving)
    eventually(lambda: not first.datapath.port(moving))


def test_a_port_that_cannot_be_wired_is_down_until_a_repair_succeeds(cloud, run, plug, caplog):
    agent = run(options="repair_interval = 0.1")
    port = plug(agent)
    agent.datapath.broken[port["id"]] = "no such luck"
    becomes(cloud, port, "DOWN")
    assert errors(caplog) == [f"Cannot wire port {port['id']}: no such luck"]
    agent.datapath.broken.clear()
    becomes(cloud, port, "ACTIVE")


def test_a_device_that_goes_while_it_is_wired_is_no_error(cloud, run, plug, caplog, monkeypatch):
    agent = run(options="repair_interval = 0.1")
    port = plug(agent)

    def too_late(wanted):
        agent.datapath.taps.clear()
        return {each.id: f"{each.device} is gone" for each in wanted.ports}

    monkeypatch.setattr(agent.datapath, "apply", too_late)
    becomes(cloud, port, "DOWN")
    assert errors(caplog) == []


def test_a_status_that_the_server_refuses_is_sent_again(cloud, run, plug, monkeypatch):
    agent = run(options="repair_interval = 0.1")
    report = agent.plugin.update_device_list

    def refuse_once(up, down):
        if not up:
            return report(up, down)
        monkeypatch.undo()
        return {"failed_devices_up": up, "failed_devices_down": []}

    monkeypatch.setattr(agent.plugin, "update_device_list", refuse_once)
    plug(agent)
    assert agent.plugin.update_device_list == report


def test_a_restart_applies_nothing_partial_and_reports_what_vanished(cloud, run, plug):
    agent, peer = run(1, "extensions = qos"), run(2)
    policy = limit(cloud, 1000)
    kept, vanished = plug(agent, qos_policy_id=policy["id"]), plug(agent)
    plug(peer)
    eventually(lambda: agent.datapath.history[-1].forwarding)
    agent.stop()
    before, taps = agent.datapath.port(kept), {tap_name(kept["id"]): 0}
    agent = run(1, "extensions = qos", taps, cut=["fetch_feeds"])
    eventually(lambda: agent.bus.refused >= 2)
    assert agent.datapath.history == []
    agent.bus.cut = ()
    becomes(cloud, vanished, "DOWN")
    assert agent.datapath.history[0].ports == (before,)
    assert agent.datapath.history[0].forwarding
    assert cloud.show("port", kept)["status"] == "ACTIVE"


@pytest.mark.parametrize("cloud", ["linuxbridge"], indirect=True)
def test_ports_are_wired_though_the_server_has_no_l2population(run, plug, caplog):
    plug(run())
    assert "until l2population is in the server's [ml2] mechanism_drivers" in caplog.text


def test_an_outage_changes_nothing_and_is_caught_up_on(cloud, run, plug):
    agent = run(options="repair_interval = 0.1")
    port = plug(agent)
    agent.bus.cut = "all"
    before = agent.datapath.history[-1]
    agent.datapath.history[:-1] = []
    cloud.update("port", port, admin_state_up=False)
    eventually(lambda: agent.bus.refused >= 2 and len(agent.datapath.history) > 1)
    assert all(wanted == before for wanted in agent.datapath.history)
    agent.bus.cut = ()
    eventually(lambda: not agent.datapath.port(port).admin_state_up)


def test_rules_are_there_from_the_first_and_follow_groups_and_members(cloud, network, run, plug):
    agent = run()
    web, clients = (cloud.call("POST", "security-groups", {"security_group": {}}) for _ in "12")
    port = plug(agent, security_groups=[web["id"]])
    egress = {Rule("egress", 4), Rule("egress", 6)}
    assert all(p.rules == egress for wanted in agent.datapath.history for p in wanted.ports)
    body = {"security_group_id": web["id"], "direction": "ingress", "protocol": "tcp"}
    body |= {"port_range_min": 80, "port_range_max": 81, "remote_group_id": clients["id"]}
    rule = cloud.call("POST", "security-group-rules", {"security_group_rule": body})

    def allows(*remotes):
        added = Rule("ingress", 4, 6, (80, 81), remotes=frozenset(map(ip_network, remotes)))
        eventually(lambda: agent.datapath.port(port).rules == egress | {added})

    allows()
    pairs = [{"ip_address": "10.1.0.0/24"}, {"ip_address": "fd00::1"}]
    client = cloud.port(network, security_groups=[clients["id"]], allowed_address_pairs=pairs)
    allows(address(client), "10.1.0.0/24")
    cloud.delete("port", client)
    allows()
    cloud.call("DELETE", f"security-group-rules/{rule['id']}")
    eventually(lambda: agent.datapath.port(port).rules == egress)


@pytest.mark.parametrize("features", [{"rules"}, {"rules", "stateless"}])
def test_stateless_rules_reach_only_a_datapath_that_knows_them(
    cloud, run, plug, monkeypatch, features
):
    monkeypatch.setattr(Memory, "features", features)
    agent = run()
    group = cloud.call("POST", "security-groups", {"security_group": {"stateful": False}})
    known = {Rule("egress", version, stateful=False) for version in (4, 6)}
    port = plug(agent, security_groups=[group["id"]])
    assert agent.datapath.port(port).rules == (known if "stateless" in features else set())


def test_rules_stay_the_same_object_when_another_group_changes(cloud, run, plug):
    """Otherwise each repair would compare every remote address of every port."""
    agent = run()
    groups = [cloud.call("POST", "security-groups", {"security_group": {}}) for _ in "12"]
    calm, busy = (plug(agent, security_groups=[group["id"]]) for group in groups)
    before = agent.datapath.port(calm).rules
    agent.resync()
    body = {"security_group_id": groups[1]["id"], "direction": "ingress"}
    cloud.call("POST", "security-group-rules", {"security_group_rule": body})
    eventually(lambda: Rule("ingress", 4) in agent.datapath.port(busy).rules)
    assert agent.datapath.port(calm).rules is before


def test_which_ports_are_filtered(run, plug):
    agent, lax = run(1), run(2, "[securitygroup]\nenable_security_group = false")
    pair = {"ip_address": "10.1.0.0/24", "mac_address": "00:00:5e:00:01:01"}
    vm = plug(agent, mac_address="fa:16:3e:00:00:01", allowed_address_pairs=[pair])
    assert {(s.mac, str(s.prefix)) for s in agent.datapath.port(vm).sources} == {
        ("fa:16:3e:00:00:01", f"{address(vm)}/32"),
        ("fa:16:3e:00:00:01", "fe80::f816:3eff:fe00:1/128"),
        ("00:00:5e:00:01:01", "10.1.0.0/24"),
        ("00:00:5e:00:01:01", "fe80::200:5eff:fe00:101/128"),
    }
    assert agent.datapath.port(plug(agent, security_groups=[])).rules == frozenset()
    for attributes in ({"device_owner": "network:dhcp"}, {"port_security_enabled": False}):
        port = agent.datapath.port(plug(agent, **attributes))
        assert (port.sources, port.rules) == (None, None)
    port = lax.datapath.port(plug(lax))
    assert port.sources and port.rules is None


def limit(cloud, kbps):
    policy = cloud.call("POST", "qos/policies", {"policy": {}})
    path = f"qos/policies/{policy['id']}/bandwidth_limit_rules"
    rule = cloud.call("POST", path, {"bandwidth_limit_rule": {"max_kbps": kbps}})
    return policy | {"rule_path": f"{path}/{rule['id']}"}


def test_a_port_has_its_own_policy_or_else_its_networks(cloud, network, run, plug):
    agent = run(options="extensions = qos")
    own, shared = limit(cloud, 1000), limit(cloud, 2000)
    cloud.update("network", network, qos_policy_id=shared["id"])
    vm, dhcp = plug(agent, qos_policy_id=own["id"]), plug(agent, device_owner="network:dhcp")

    def has(qos):
        eventually(lambda: agent.datapath.port(vm).qos == qos)

    assert agent.datapath.port(vm).qos == Qos(egress=RateLimit(1000))
    assert agent.datapath.port(dhcp).qos == Qos()
    changes = {"max_kbps": 500, "max_burst_kbps": 50, "direction": "ingress"}
    cloud.call("PUT", own["rule_path"], {"bandwidth_limit_rule": changes})
    mark = {"dscp_marking_rule": {"dscp_mark": 16}}
    cloud.call("POST", f"qos/policies/{own['id']}/dscp_marking_rules", mark)
    has(Qos(ingress=RateLimit(500, 50), dscp=16))
    cloud.update("port", vm, qos_policy_id=None)
    has(Qos(egress=RateLimit(2000)))
    cloud.update("network", network, qos_policy_id=None)
    has(Qos())


def test_a_faulty_extension_holds_up_nothing_and_leaves_the_heartbeat(cloud, run, plug):
    agent = run(
        options="extensions = faulty,witness,qos\nextension_timeout = 1\nreport_interval = 0.1"
    )
    port = plug(agent, qos_policy_id=limit(cloud, 1000)["id"])
    eventually(lambda: agent.datapath.port(port).qos == Qos(egress=RateLimit(1000)))
    seen = agent.extensions["witness"].obj.seen
    eventually(lambda: ("handle", port["id"]) in seen)
    cloud.delete("port", port)
    eventually(lambda: seen[-1] == ("delete", port["id"]))
    eventually(
        lambda: cloud.search("agent")[0]["configurations"]["extensions"] == ["witness", "qos"]
    )
