import contextlib
import queue

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from ml2core.api import InvalidInput, ServicePlugin
from ml2core.rpc import PluginClient, topics
from ml2core.rpc.l2pop import (
    FLOODING_ENTRY,
    FdbTable,
    L2populationRpcCallBackMixin,
    L2populationRpcQueryMixin,
)
from ml2core.testing import Cloud
from tests.statements import counting

from .support import agent_state, endpoint, table_from_api

H1, H2, H3 = map(endpoint, ("h1", "h2", "h3"))


class Peer(L2populationRpcCallBackMixin, L2populationRpcQueryMixin):
    """An agent that keeps the messages, and the table that they add up to."""

    def __init__(self, cloud, host):
        self.cloud, self.bus, self.host = cloud, cloud.core.bus, host
        self.table = FdbTable()
        self._received = queue.SimpleQueue()
        self.listener = self.listen_for_fdb_entries(self.bus)

    def fdb_add(self, context, fdb_entries):
        self._received.put(("add", fdb_entries))

    def fdb_remove(self, context, fdb_entries):
        self._received.put(("remove", fdb_entries))

    def fdb_update(self, context, fdb_entries):
        self._received.put(("update", fdb_entries))

    def messages(self):
        """All that have come since the last call."""
        self.cloud.drain()
        self.bus.cast(
            None, topics.L2POP_UPDATE, "update_fdb_entries", {"fdb_entries": {}}, host=self.host
        )
        messages = list(iter(lambda: self._received.get(timeout=60), ("update", {})))
        for action, entries in messages:
            getattr(self.table, action)(entries)
        return messages

    def heard(self):
        """The adds and removes of one network, as (action, entries by endpoint)."""
        return [(action, next(iter(table.values()))["ports"]) for action, table in self.messages()]

    def query(self, networks, **options):
        table = FdbTable()
        table.add(self.get_fdb_entries(None, [each["id"] for each in networks], **options))
        return table.networks


def entry(port):
    return port["mac_address"], port["fixed_ips"][0]["ip_address"]


@pytest.fixture
def agents(agent_on):
    return {host: agent_on(host) for host in ("h1", "h2", "h3")}


@pytest.fixture
def peers(cloud, agents):
    return {host: Peer(cloud, host) for host in agents}


@pytest.fixture
def bring_up(cloud, network, agents, peers):
    """New ports that come up together. The messages before them are consumed."""

    def bring_up(host, count=1, **attributes):
        for peer in peers.values():
            peer.messages()
        ports = [cloud.port(network, host=host, **attributes) for _ in range(count)]
        agents[host].update_device_list([port["id"] for port in ports])
        return ports if count > 1 else ports[0]

    return bring_up


def test_only_the_first_and_the_last_port_carry_the_flooding_entry(cloud, network, peers, bring_up):
    first, peer = bring_up("h1"), peers["h2"]
    header = {"segment_id": network["provider:segmentation_id"], "network_type": "vxlan"}
    ports = {H1: [FLOODING_ENTRY, entry(first)]}
    assert peer.messages() == [("add", {network["id"]: header | {"ports": ports}})]
    second = bring_up("h1")
    assert peer.heard() == [("add", {H1: [entry(second)]})]
    cloud.delete("port", first)
    assert peer.heard() == [("remove", {H1: [entry(first)]})]
    cloud.delete("port", second)
    assert peer.heard() == [("remove", {H1: [FLOODING_ENTRY, entry(second)]})]


@pytest.mark.parametrize("count", [2, 3])
def test_first_ports_that_come_up_together_get_the_table_once(peers, bring_up, count):
    old = bring_up("h1")
    bring_up("h2", count)
    to_h2, to_h1 = peers["h2"].heard(), peers["h1"].heard()
    assert to_h2 == [("add", {H1: [FLOODING_ENTRY, entry(old)]}), *to_h1]
    assert [FLOODING_ENTRY in ports[H2] for _, ports in to_h1] == [True] + [False] * (count - 1)


@pytest.mark.parametrize("up_first", [True, False])
def test_flooding_survives_the_last_port_leaving_as_another_comes(
    cloud, network, agents, peers, bring_up, up_first
):
    leaving, coming = bring_up("h2"), cloud.port(network, host="h2")
    peers["h1"].messages()
    steps = [
        lambda: cloud.delete("port", leaving),
        lambda: agents["h2"].update_device_list([coming["id"]]),
    ]
    for step in steps[:: -1 if up_first else 1]:
        step()
    peers["h1"].messages()
    assert peers["h1"].table.networks == {network["id"]: {H2: {FLOODING_ENTRY, entry(coming)}}}


def test_a_port_moves_and_changes_its_address(cloud, network, agents, peers, bring_up):
    port = bring_up("h1", fixed_ips=[{"ip_address": "192.0.2.5"}])
    cloud.update("port", port, {"binding:host_id": "h2"})
    agents["h2"].update_device_list([port["id"]])
    agents["h1"].update_device_list([], [port["id"]])
    cloud.update("port", port, fixed_ips=[{"ip_address": "192.0.2.6"}])
    old, new = ((port["mac_address"], f"192.0.2.{last}") for last in (5, 6))
    change = {"chg_ip": {network["id"]: {H2: {"before": [old], "after": [new]}}}}
    assert peers["h3"].messages()[-1] == ("update", change)
    assert peers["h3"].table.networks == {network["id"]: {H2: {FLOODING_ENTRY, new}}}


@pytest.mark.parametrize("sign", ["start_flag", "refresh_tunnels", "wired again"])
def test_an_agent_that_has_lost_its_table_gets_it_again(cloud, agents, peers, bring_up, sign):
    """Nothing depends on how long the agent has been up."""
    remote, ids = bring_up("h1"), [port["id"] for port in bring_up("h2", 5)]
    if sign == "refresh_tunnels":
        agents["h2"].update_device_list([], ids[:1])
    peers["h2"].messages()
    if sign == "start_flag":
        agents["h2"].report_state(agent_state("h2", start_flag=True))
    elif sign == "refresh_tunnels":
        agents["h2"].update_device_list(ids[:1], refresh_tunnels=True)
    else:
        agents["h2"].get_devices_details_list(ids)
        agents["h2"].update_device_list(ids)
    heard = peers["h2"].heard()
    assert heard.count(("add", {H1: [FLOODING_ENTRY, entry(remote)]})) == 1
    assert {action for action, _ in heard} == {"add"}


def test_ports_that_take_no_part_cause_no_message(cloud, network, agent_on, peers, caplog):
    """Ports with no host or no agent, a VLAN, and agents that report nonsense."""
    unbound, agentless = cloud.port(network), cloud.port(network, host="h9")
    cloud.update("port", unbound, fixed_ips=[{"ip_address": "192.0.2.66"}])
    cloud.subnet(vlan := cloud.network({"provider:network_type": "vlan"}))
    usual = agent_state("h4")["configurations"] | {"bridge_mappings": {"physnet1": "br"}}
    ports = [unbound, agentless]
    for host, on, odd in [
        ("h4", vlan, {}),
        ("h5", network, {"tunneling_ip": ["x"]}),
        ("h6", network, {"l2pop_network_types": ["gre", {}]}),
    ]:
        agent = agent_on(host, configurations=usual | odd)
        ports.append(cloud.port(on, host=host))
        agent.update_device_list([ports[-1]["id"]])
    assert len(cloud.search("port", "status=ACTIVE")) == 3
    assert peers["h1"].query([network, vlan]) == {}
    for port in ports:
        cloud.delete("port", port)
    assert peers["h1"].messages() == []
    assert "failed" not in caplog.text


def test_the_table_follows_an_agent_that_changes_endpoint_or_is_deleted(
    cloud, network, agents, peers, bring_up
):
    peer, entries = peers["h2"], {FLOODING_ENTRY, entry(bring_up("h1"))}
    peer.messages()
    moved = agent_state("h1", configurations=agent_state("h9")["configurations"])
    for change, expected in [
        (lambda: agents["h1"].report_state(moved), {network["id"]: {endpoint("h9"): entries}}),
        (lambda: cloud.delete("agent", cloud.search("agent", "host=h1")[0]), {}),
        (lambda: agents["h1"].report_state(agent_state("h1")), {network["id"]: {H1: entries}}),
    ]:
        change()
        peer.messages()
        assert peer.table.networks == peer.query([network]) == expected


@pytest.mark.parametrize("fate", ["deleted", "moved"])
@pytest.mark.parametrize("order", ["agent port", "port agent", "port network agent"])
def test_nothing_stays_behind_an_endpoint_that_went_before_the_delivery(
    cloud, network, agents, peers, bring_up, order, fate
):
    port, peer = bring_up("h1"), peers["h2"]
    peer.messages()
    assert peer.table.networks
    moved = agent_state("h1", configurations=agent_state("h9")["configurations"])
    gone = {"port": port, "network": network, "agent": cloud.search("agent", "host=h1")[0]}
    for kind in order.split():
        if (kind, fate) == ("agent", "moved"):
            agents["h1"].report_state(moved)
        else:
            cloud.delete(kind, gone[kind])
    peer.messages()
    assert peer.table.networks == {}


def test_the_query(cloud, network, peers, bring_up):
    one, two, peer = bring_up("h1"), bring_up("h2", fixed_ips=[]), peers["h3"]
    vlan, vxlan = {"provider:network_type": "vlan"}, {"provider:network_type": "vxlan"}
    idle = cloud.network(segments=[vlan, vxlan | {"provider:segmentation_id": 77}])
    reply = peer.get_fdb_entries(None, [network["id"], idle["id"], "unknown", "\0", two["id"]])
    assert reply.keys() == {network["id"], idle["id"]}
    assert reply[idle["id"]] == {"segment_id": 77, "network_type": "vxlan", "ports": {}}
    assert reply[network["id"]]["ports"] == {H1: [FLOODING_ENTRY, entry(one)], H2: [FLOODING_ENTRY]}
    assert peer.query([network], host="h1") == {network["id"]: {H2: {FLOODING_ENTRY}}}
    assert peer.get_fdb_entries(None, ["\0"]) == {}
    assert peer.query([network], host="no such host") == peer.query([network])


@pytest.mark.parametrize(
    "bad", [{"network_ids": "n"}, {"network_ids": [1]}, {"network_ids": [], "host": {}}, {}]
)
def test_a_malformed_query_is_refused(cloud, bad):
    with pytest.raises(InvalidInput, match=r"network_ids|host"):
        cloud.core.bus.call(None, topics.L2POP_QUERY, "get_fdb_entries", bad)


def test_the_query_costs_three_statements(cloud, network, peers, bring_up):
    for host in peers:
        bring_up(host, 3)
    networks = [network, cloud.network(), cloud.network()]
    with counting(cloud) as statements:
        peers["h1"].query(networks, host="h1")
    assert len(statements) == 3


class Learner(ServicePlugin):
    RECORD = ("02:00:00:00:00:01", "203.0.113.7")

    def initialize(self):
        self.core.get_mechanism_driver("l2pop").register_fdb_extend_func("bgp", self.extend)

    def extend(self, context, network_id, fdb_entries, exclude_host=None):
        fdb_entries[network_id]["ports"]["203.0.113.1"] = [self.RECORD]
        return fdb_entries


def test_a_named_source_extends_tables_unless_it_is_the_one_asking(start):
    cloud = start("[DEFAULT]\nservice_plugins = learner", learner=Learner())
    peer, agent = Peer(cloud, "h1"), PluginClient(cloud.core.bus, "h1")
    agent.report_state(agent_state("h1"))
    network = cloud.network()
    learnt = {network["id"]: {"203.0.113.1": {Learner.RECORD}}}
    assert peer.query([network]) == peer.query([network], source="unknown") == learnt
    assert peer.query([network], source="bgp") == {}
    agent.update_device_list([cloud.port(network, host="h1")["id"]])
    assert peer.heard()[0] == ("add", {"203.0.113.1": [Learner.RECORD]})


@pytest.mark.parametrize("extend", [lambda *_, **__: 1 / 0, lambda *_, **__: None])
def test_a_broken_source_costs_only_its_own_records(
    cloud, network, peers, bring_up, extend, caplog
):
    cloud.core.get_mechanism_driver("l2pop").register_fdb_extend_func("bgp", extend)
    table = {network["id"]: {H1: {FLOODING_ENTRY, entry(bring_up("h1"))}}}
    peers["h2"].messages()
    assert peers["h2"].table.networks == peers["h2"].query([network]) == table
    assert "source bgp" in caplog.text


HOSTS = ("h1", "h2", "h3")
EVENTS = ("up", "up", "down", "ask", "move", "readdress", "rename", "disable", "replace")
DELIVERY = ("deliver", "restart agent", "restart driver")
STEPS = st.tuples(
    st.sampled_from(EVENTS + DELIVERY),
    st.lists(st.integers(0, 4), min_size=1, max_size=3, unique=True),
    st.sampled_from(HOSTS),
)


@pytest.fixture(scope="module")
def lasting_cloud(tmp_path_factory):
    with Cloud(tmp_path_factory.mktemp("l2population")) as cloud:
        yield cloud


@contextlib.contextmanager
def emptied_afterwards(cloud, peers):
    try:
        yield
    finally:
        for peer in peers:
            peer.listener.stop()
        for kind in ("port", "network"):
            for resource in cloud.search(kind):
                cloud.delete(kind, resource)
        cloud.drain()


@settings(max_examples=15, deadline=None, suppress_health_check=list(HealthCheck))
@given(st.lists(STEPS, min_size=8, max_size=25))
def test_the_messages_the_query_and_the_database_agree(lasting_cloud, steps):
    """Delivery lags by any number of events, and the driver may forget all that it remembers."""
    cloud = lasting_cloud
    watcher, peers = Peer(cloud, "portless"), {host: Peer(cloud, host) for host in HOSTS}
    agents = {host: PluginClient(cloud.core.bus, host) for host in HOSTS}
    with emptied_afterwards(cloud, [watcher, *peers.values()]):
        for host, agent in agents.items():
            agent.report_state(agent_state(host))
        networks = [cloud.network(), cloud.network()]
        subnets = [cloud.subnet(network) for network in networks]
        ports = [cloud.port(networks[n // 4], host=HOSTS[n % 2]) for n in range(5)]

        def check():
            for peer in (watcher, *peers.values()):
                peer.messages()
            expected = table_from_api(cloud)
            assert watcher.table.networks == watcher.query(networks) == expected
            for host, peer in peers.items():
                # A host must know the others on each network that it uses.
                used = [n for n in networks if endpoint(host) in expected.get(n["id"], {})]
                assert _others(peer.table.networks, used, host) == peer.query(used, host=host)

        for event, numbers, host in steps:
            if event == "deliver":
                check()
            elif event == "restart agent":
                peers[host].messages()
                peers[host].table = FdbTable()
                agents[host].report_state(agent_state(host, start_flag=True))
            elif event == "restart driver":
                cloud.core.get_mechanism_driver("l2population")._announced.clear()
            else:
                for n in numbers:
                    ports[n] = _apply(cloud, agents, event, ports[n], subnets[n // 4], host)
        check()


def _others(table, networks, host):
    others = {
        n["id"]: {
            at: entries for at, entries in table.get(n["id"], {}).items() if at != endpoint(host)
        }
        for n in networks
    }
    return {network_id: endpoints for network_id, endpoints in others.items() if endpoints}


def _apply(cloud, agents, event, port, subnet, host):
    agent, ids = agents[port["binding:host_id"]], [port["id"]]
    changes = {
        "move": {"binding:host_id": host},
        "readdress": {"fixed_ips": [{"subnet_id": subnet["id"]}] * HOSTS.index(host)},
        "rename": {"name": host},
        "disable": {"admin_state_up": not port["admin_state_up"]},
    }
    if event in changes:
        return cloud.update("port", port, changes[event])
    if event == "replace":
        cloud.delete("port", port)
        return cloud.port({"id": port["network_id"]}, host=host, mac_address=port["mac_address"])
    if event == "ask":
        agent.get_devices_details_list(ids)
    else:
        agent.update_device_list(*([ids, []] if event == "up" else [[], ids]))
    return port


def test_two_tunnelling_agents_on_a_host_each_get_the_table_in_parts(
    cloud, agent_on, network, monkeypatch
):
    monkeypatch.setattr("ml2drivers.mechanism.l2population.tables._ENTRIES_PER_CAST", 2)
    remote = [cloud.port(network, host="h2") for _ in range(3)]
    agent_on("h2").update_device_list([port["id"] for port in remote])
    cloud.drain()
    agent_on("h1", agent_type="Other agent")
    peers = [Peer(cloud, "h1"), Peer(cloud, "h1")]
    agent_on("h1").update_device_list([cloud.port(network, host="h1")["id"]])
    cloud.drain()
    for peer in peers:
        parts = [peer._received.get(timeout=10)[1][network["id"]]["ports"][H2] for _ in range(2)]
        assert list(map(len, parts)) == [2, 2]
        assert {*parts[0], *parts[1]} == {FLOODING_ENTRY, *map(entry, remote)}
