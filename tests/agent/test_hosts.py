"""Several hosts' L2 agents: each hears only of what it uses, and ends up right whatever is lost."""

import itertools
import json
import random
from ipaddress import ip_address, ip_network

import pytest

from ml2core.agent.l2.agent import L2Agent
from ml2core.agent.l2.datapaths import GROUP
from ml2core.api import RequestContext
from ml2core.api.datapath import Forwarding, Qos, RateLimit, Remote, Rule, tap_name
from ml2core.db.tables import journal
from ml2core.rpc import topics
from ml2core.rpc.l2pop import FLOODING_ENTRY, PortInfo
from tests.processes import eventually
from tests.rpc.support import Line
from tests.statements import counting, stepping

from .test_l2 import Memory, becomes, limit

pytestmark = pytest.mark.parametrize("database", ["sqlite"], indirect=True)

INI = """
[DEFAULT]
service_plugins = qos
[ml2]
extension_drivers = port_security,qos
[ml2_type_geneve]
vni_ranges = 1:10
[quotas]
quota_port = -1
quota_security_group_rule = -1
"""


@pytest.fixture
def cloud(start):
    return start(INI, background=True)


@pytest.fixture
def run(cloud, load, install, monkeypatch):
    install({GROUP: [Memory]})
    monkeypatch.setattr("ml2core.rpc.feeds.follower._GRACE_SECONDS", 0.05)
    agents = []

    def run(number, seconds=3600):
        conf = load(
            f"[DEFAULT]\nhost = h{number}\n[memory]\nlocal_ip = 198.51.100.{number}\n"
            f"[agent]\nextensions = qos\npolling_interval = 3600\nresync_interval = {seconds}"
        )
        agents.append(agent := L2Agent(conf, Line(cloud.core.bus)))
        agent.start()
        eventually(lambda: "report_state" in agent.bus.calls and agent.datapath.history)
        return agent

    yield run
    for agent in agents:
        agent.stop()


def network_of(cloud):
    cloud.subnet(network := cloud.network(), "10.0.0.0/16")
    return network


def group_of(cloud):
    return cloud.call("POST", "security-groups", {"security_group": {}})["id"]


def allow(cloud, group_id, **more):
    rule = {"security_group_id": group_id, "direction": "ingress", **more}
    return cloud.call("POST", "security-group-rules", {"security_group_rule": rule})


def attach(agent, port):
    agent.datapath.taps[tap_name(port["id"])] = object()
    agent.mark()


def plug(cloud, agent, network, **attributes):
    attach(agent, port := cloud.port(network, attributes, host=agent.host))
    becomes(cloud, port, "ACTIVE")
    return port


def settle(cloud):
    eventually(lambda: not cloud.core.store.select(journal.select().limit(1)))


def feeds_heard(agent):
    return sorted(update["name"][0] for update in agent.bus.received)


def test_a_port_that_comes_up_reaches_only_the_hosts_with_a_part_in_it(cloud, run):
    own, on_network, naming, in_group, apart = agents = [run(number) for number in range(1, 6)]
    red, blue, group, admirer = network_of(cloud), network_of(cloud), *map(group_of, [cloud] * 2)
    allow(cloud, admirer, remote_group_id=group)
    plug(cloud, on_network, red)
    plug(cloud, naming, blue, security_groups=[admirer])
    plug(cloud, in_group, blue, security_groups=[group])
    plug(cloud, apart, blue, qos_policy_id=limit(cloud, 1000)["id"])
    settle(cloud)
    for agent in agents:
        agent.bus.received.clear()
        agent.bus.calls.clear()

    policy = limit(cloud, 1000)
    plug(cloud, own, red, security_groups=[group], qos_policy_id=policy["id"])
    cloud.call("PUT", policy["rule_path"], {"bandwidth_limit_rule": {"max_kbps": 5}})
    settle(cloud)
    heard = [["l2population"], ["security_group_members"], [], []]
    assert list(map(feeds_heard, agents[1:])) == heard
    assert [agent.bus.calls for agent in agents[1:]] == [[]] * 4
    assert [agent.bus.topics for agent in agents] == [[]] * 5

    allow(cloud, group, protocol="tcp")
    cloud.update("network", red, mtu=1300)
    settle(cloud)
    heard = [["l2population", "network"], ["security_group_members"], ["security_group"], []]
    assert list(map(feeds_heard, agents[1:])) == heard


def test_asking_about_a_port_that_cannot_be_bound_brings_no_news_to_ask_about(cloud, run):
    agent, network = run(1), cloud.network({"provider:network_type": "geneve"})
    attach(agent, port := cloud.port(network, host="h1"))
    assert port["binding:vif_type"] == "binding_failed"
    eventually(lambda: agent.bus.received and "get_devices_details_list" in agent.bus.calls)
    settle(cloud)
    agent.bus.received.clear()
    agent.bus.calls.clear()
    agent.review_soon()
    eventually(lambda: "get_devices_details_list" in agent.bus.calls)
    settle(cloud)
    assert agent.bus.received == []


def test_an_idle_agent_only_checks_one_digest(cloud, run):
    agent = run(1, seconds=0.1)
    for _ in range(3):
        plug(cloud, agent, network_of(cloud), qos_policy_id=limit(cloud, 1000)["id"])
    settle(cloud)
    eventually(lambda: agent.bus.calls[-2:] == ["check_feeds"] * 2)
    agent.bus.calls.clear()
    eventually(lambda: len(agent.bus.calls) >= 4)
    assert set(agent.bus.calls) == {"check_feeds"}


@pytest.mark.parametrize("grown", ["members", "rules", "hosts"])
def test_a_change_costs_the_same_in_a_small_cloud_and_a_large_one(start, grown):
    cloud = start(INI)
    network, group, line = network_of(cloud), group_of(cloud), Line(cloud.core.bus)
    names = [(feed, group) for feed in ("security_group", "security_group_members")]
    subscriber = line.subscribe(topics.FEEDS, lambda _: None, print)
    subscriber.set_keys([".".join(name) for name in names])
    line.call(None, topics.PLUGIN, "fetch_feeds", {"names": names})
    if grown != "rules":
        # The broadcast of a group has all its rules, but must not grow with anything else.
        line.listen(topics.resource_topic("SecurityGroup", "1.0"), [lambda *_, **__: None])
    numbers = itertools.count(1000)

    def add(what, count):
        if what == "members":
            ports = [{"network_id": network["id"], "security_groups": [group]}] * count
            cloud.call("POST", "ports", {"ports": ports})
        elif what == "rules":
            rule = {"security_group_id": group, "direction": "ingress", "protocol": "tcp"}
            limits = (dict.fromkeys(["port_range_min", "port_range_max"], n) for n in numbers)
            rules = [rule | each for each in itertools.islice(limits, count)]
            cloud.call("POST", "security-group-rules", {"security_group_rules": rules})
        for number in itertools.islice(numbers, count if what == "hosts" else 0):
            state = {"agent_type": "Test agent", "host": f"h{number}", "binary": "test"}
            state["resource_versions"] = {"SecurityGroup": "1.0"}
            cloud.core.report_agent(RequestContext(), state)

    def cost_of_one(after):
        add(grown, after)
        cloud.drain()
        add("rules" if grown == "rules" else "members", 1)
        line.received.clear()
        with counting(cloud) as statements, stepping(cloud) as steps:
            cloud.drain()
        [update] = line.received
        return len(statements), steps.total(), len(json.dumps(update))

    small, large = cost_of_one(after=10), cost_of_one(after=300)
    assert large[0] == small[0]
    assert large[1] <= small[1] * 1.05
    assert large[2] <= small[2] + 3 < 400


def test_a_plugins_broadcast_of_its_records_reaches_agents_that_hear_no_broadcast(cloud, run):
    records = {"203.0.113.1": [FLOODING_ENTRY, PortInfo("02:00:00:00:00:01", "10.0.9.9")]}

    def extend(context, network_id, fdb_entries, exclude_host=None):
        fdb_entries[network_id]["ports"].update(records)
        return fdb_entries

    cloud.driver("l2population").register_fdb_extend_func("bgp", extend)
    plug(cloud, agent := run(1), network := network_of(cloud))
    assert len(agent.datapath.history[-1].forwarding[network["id"]].remotes) == 1
    settle(cloud)
    gone = {"fdb_entries": {network["id"]: {"ports": {"203.0.113.1": records.popitem()[1]}}}}
    cloud.core.bus.cast(None, topics.L2POP_UPDATE, "remove_fdb_entries", gone, fanout=True)
    eventually(lambda: agent.datapath.history[-1].forwarding == {})


def test_peers_follow_an_agent_that_changes_its_endpoint_or_is_deleted(cloud, run):
    network, peer, mover = network_of(cloud), run(1), run(2)
    plug(cloud, peer, network)
    plug(cloud, mover, network)

    def floods_to(*endpoints):
        table = peer.datapath.history[-1].forwarding.get(network["id"], Forwarding())
        return table.flood == set(map(ip_address, endpoints))

    eventually(lambda: floods_to("198.51.100.2"))
    mover.stop()
    state = {"agent_type": mover.agent_type, "host": "h2", "binary": mover.binary}
    state["configurations"] = mover.configurations() | {"tunneling_ip": "198.51.100.9"}
    cloud.core.report_agent(RequestContext(), state)
    eventually(lambda: floods_to("198.51.100.9"))
    cloud.delete("agent", *cloud.search("agent", "host=h2"))
    eventually(floods_to)


class Churn:
    """Seeded changes of a cloud, and what each host should then have, by the API alone."""

    def __init__(self, cloud, agents, dice):
        self.cloud, self.agents, self.dice = cloud, agents, dice
        self.networks = [network_of(cloud) for _ in range(3)]
        self.groups = [group_of(cloud) for _ in range(3)]
        self.policies = [limit(cloud, 1000), limit(cloud, 2000)]
        self.listed = cloud.call("POST", "address-groups", {"address_group": {}})["id"]
        self.ports, self.rules, self.numbers = [], [], itertools.count(1)

    def step(self):
        steps = [self.join] * 3 + [self.add_rule, self.list_address, self.alter_policy, self.resize]
        steps += [self.move, self.move, self.delete, self.alter_port] * bool(self.ports)
        self.dice.choice(steps + [self.remove_rule] * bool(self.rules))()

    def _choices(self):
        policy = self.dice.choice([None, *(each["id"] for each in self.policies)])
        return {"security_groups": self.dice.sample(self.groups, 2), "qos_policy_id": policy}

    def join(self):
        agent, network = self.dice.choice(self.agents), self.dice.choice(self.networks)
        self.ports.append(self.cloud.port(network, self._choices(), host=agent.host))
        attach(agent, self.ports[-1])

    def move(self):
        port, agent = self.dice.choice(self.ports), self.dice.choice(self.agents)
        # Its device stays behind too, so only the server can tell the old host.
        attach(agent, port)
        self.cloud.update("port", port, {"binding:host_id": agent.host})

    def delete(self):
        self.cloud.delete("port", self.ports.pop(self.dice.randrange(len(self.ports))))

    def alter_port(self):
        ips = [{"ip_address": f"10.0.200.{next(self.numbers)}"}]
        changes = [self._choices(), {"fixed_ips": ips}, {"admin_state_up": False}]
        self.cloud.update("port", self.dice.choice(self.ports), self.dice.choice(changes))

    def add_rule(self):
        remotes = [{"remote_group_id": each} for each in self.groups]
        remote = self.dice.choice([*remotes, {"remote_address_group_id": self.listed}])
        ports = dict.fromkeys(["port_range_min", "port_range_max"], next(self.numbers))
        group = self.dice.choice(self.groups)
        self.rules.append(allow(self.cloud, group, protocol="tcp", **ports, **remote))

    def remove_rule(self):
        rule = self.rules.pop(self.dice.randrange(len(self.rules)))
        self.cloud.call("DELETE", f"security-group-rules/{rule['id']}")

    def list_address(self):
        path, prefix = f"address-groups/{self.listed}", f"192.0.2.{self.dice.randrange(3)}/32"
        verb = "remove" if prefix in self.cloud.call("GET", path)["addresses"] else "add"
        self.cloud.call("PUT", f"{path}/{verb}_addresses", {"addresses": [prefix]})

    def alter_policy(self):
        body = {"bandwidth_limit_rule": {"max_kbps": next(self.numbers)}}
        self.cloud.call("PUT", self.dice.choice(self.policies)["rule_path"], body)

    def resize(self):
        self.cloud.update("network", self.dice.choice(self.networks), mtu=1300 + next(self.numbers))

    def wanted(self):
        """By host: its ports' facts by id, and its tables by network."""
        cloud, ports = self.cloud, self.cloud.search("port")
        mtus = {network["id"]: network["mtu"] for network in cloud.search("network")}
        listed = cloud.call("GET", f"address-groups/{self.listed}")["addresses"]
        limits = {p["id"]: cloud.call("GET", p["rule_path"])["max_kbps"] for p in self.policies}
        members = {g: [_ip(p) for p in ports if g in p["security_groups"]] for g in self.groups}

        def facts(port):
            rules = {Rule("egress", 4), Rule("egress", 6)}
            for rule in self.rules:
                remotes = frozenset(map(ip_network, members.get(rule["remote_group_id"], listed)))
                if rule["security_group_id"] in port["security_groups"]:
                    span = (rule["port_range_min"],) * 2
                    rules.add(Rule("ingress", 4, 6, span, remotes=remotes))
            kbps = limits.get(port["qos_policy_id"])
            qos = Qos(egress=kbps and RateLimit(kbps))
            return {_ip(port)}, port["admin_state_up"], mtus[port["network_id"]], rules, qos

        def table(network_id, host):
            remotes = {
                Remote(p["mac_address"], _ip(p), ip_address(f"198.51.100.{_host(p)[1:]}"))
                for p in ports
                if p["network_id"] == network_id and p["admin_state_up"] and _host(p) != host
            }
            return Forwarding(frozenset(each.endpoint for each in remotes), frozenset(remotes))

        wanted = {}
        for host in (agent.host for agent in self.agents):
            own = [port for port in ports if _host(port) == host]
            tables = {port["network_id"]: table(port["network_id"], host) for port in own}
            tables = {network_id: each for network_id, each in tables.items() if each.flood}
            wanted[host] = {port["id"]: facts(port) for port in own}, tables
        return wanted

    def applied(self):
        states = {agent.host: agent.datapath.history[-1] for agent in self.agents}
        return {
            host: (
                {
                    p.id: (p.addresses, p.admin_state_up, p.segment.mtu, p.rules, p.qos)
                    for p in state.ports
                },
                state.forwarding,
            )
            for host, state in states.items()
        }


def _ip(port):
    return ip_address(port["fixed_ips"][0]["ip_address"])


def _host(port):
    return port["binding:host_id"]


@pytest.mark.parametrize(("seed", "loss"), [(1, 0), (2, 0.3), (3, 1)])
def test_every_host_ends_with_the_right_tables_and_rules(cloud, run, seed, loss):
    # Where nothing is lost, no check may cover for an update that was never sent.
    agents = [run(number, seconds=0.5 if loss else 3600) for number in range(1, 5)]
    for number, agent in enumerate(agents):
        dice = random.Random(f"{seed} {number}")
        agent.bus.drops = lambda dice=dice: dice.random() < loss
    churn = Churn(cloud, agents, random.Random(seed))
    for _ in range(4):
        for _ in range(20):
            churn.step()
        wanted = churn.wanted()
        try:
            eventually(lambda wanted=wanted: churn.applied() == wanted, 30)
        finally:
            assert churn.applied() == wanted
    assert sum(len(tables) for _, tables in wanted.values()) > 3
    for port in cloud.search("port"):
        becomes(cloud, port, "ACTIVE" if port["admin_state_up"] else "DOWN")
