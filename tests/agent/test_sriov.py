"""The SR-IOV datapath on mock cards. tests/kernel has emulated ones."""

import shutil
from dataclasses import replace

import pytest

from ml2core.agent.l2.agent import L2Agent
from ml2core.agent.l2.datapaths import GROUP, load_datapath
from ml2core.api import ConfigError, constants
from ml2core.api.datapath import Qos, RateLimit, tap_name
from ml2core.testing.machines import eventually

from . import test_l2
from .any_card import (
    INI,
    MAC,
    OTHER_MAC,
    SERVER,
    AnyCardTests,
    apply,
    direct_port,
    has_status,
    limited_policy,
    port_on,
    warnings,
)
from .cards import NO_MAC, MockCard


@pytest.fixture
def cards(mock_ip):
    return MockCard(mock_ip.sysfs, "eth0", 1), MockCard(mock_ip.sysfs, "eth1", 2)


@pytest.fixture
def card(cards):
    """A guest has its function 1."""
    cards[0].pass_through(1, mac=MAC)
    return cards[0]


@pytest.fixture
def build(load, mock_ip):
    return lambda more="": load_datapath("sriov", load(INI + more), mock_ip)


class TestPlainCards(AnyCardTests):
    @pytest.fixture
    def commands(self, mock_ip):
        mock_ip.lacking.update({"state", "min_tx_rate"})
        return mock_ip


def test_the_state_follows_the_port_even_across_a_restart(card, build):
    datapath, port = build(), port_on(card, 1)
    for up, state in ((True, "enable"), (False, "disable"), (True, "enable")):
        assert not apply(datapath, replace(port, admin_state_up=up))
        assert card.settings(1)["link_state"] == state
    datapath = build()
    for _ in range(2):
        apply(datapath)
        assert card.settings(1)["link_state"] == "disable"
    card.take_back(1)
    apply(datapath)
    assert card.settings(1)["link_state"] == "auto"


def test_a_repair_or_a_restart_that_finds_nothing_changes_nothing(card, build, mock_ip):
    datapath, port = build(), port_on(card, 1, qos=Qos(RateLimit(9000), min_egress_kbps=2000))
    apply(datapath, port)
    mock_ip.changes.clear()
    assert not apply(datapath, port) and not apply(build(), port)
    assert not mock_ip.changes


def test_a_limit_and_a_minimum_move_together_in_both_directions(card, build, caplog):
    datapath = build()
    for limit, minimum in ((90, 50), (20, 10), (90, 50), (0, 70), (60, 0), (0, 0)):
        qos = Qos(RateLimit(limit * 1000) if limit else None, min_egress_kbps=minimum * 1000)
        apply(datapath, port_on(card, 1, qos=qos))
        assert card.settings(1)["rate"] == {"max_tx": limit, "min_tx": minimum}
    assert not warnings(caplog)


def test_what_no_card_enforces_is_logged(card, build, caplog):
    assert not apply(build(), port_on(card, 1, qos=Qos(ingress=RateLimit(1000), dscp=0)))
    assert [each.partition("a card cannot ")[2] for each in warnings(caplog)] == [
        "limit ingress",
        "mark packets",
    ]


def test_a_refused_setting_is_tried_again(card, build, mock_ip):
    datapath, port = build(), port_on(card, 1, qos=Qos(RateLimit(9000)))
    mock_ip.lacking.add("max_tx_rate")
    apply(datapath, port)
    mock_ip.lacking.clear()
    apply(datapath, port)
    assert card.settings(1)["rate"]["max_tx"] == 9


def test_functions_that_never_had_a_port_are_left_alone(card, build, mock_ip):
    card.set(0, max_tx_rate=5, state="enable")
    card.pass_through(2, mac=OTHER_MAC, state="enable")
    card.pass_through(3, mac=NO_MAC, state="enable")
    datapath = build(f"exclude_devices = eth0:{card.slots[2]}; 0000:01:1F.0,eth1:")
    assert datapath.devices().keys() == {port_on(card, 1).device}
    apply(datapath)
    assert not mock_ip.changes


def test_a_port_on_the_wrong_card_is_cut_off_and_fails_alone(card, build):
    card.pass_through(2, mac=OTHER_MAC)
    good, stray = port_on(card, 1), port_on(card, 2, OTHER_MAC, "physnet2")
    failed = apply(build(), good, stray)
    assert failed.keys() == {stray.id} and "eth0, which is on 'physnet1'" in failed[stray.id]
    assert [card.settings(n)["link_state"] for n in (1, 2)] == ["enable", "disable"]


def test_a_card_may_come_and_go(mock_ip, build, caplog):
    datapath = build()
    datapath.initialize()
    assert "no device eth0" in warnings(caplog)[0]
    card = MockCard(mock_ip.sysfs, "eth0", 1)
    card.pass_through(1, mac=MAC)
    assert not apply(datapath, port := port_on(card, 1))
    shutil.rmtree(card.folder)
    assert not datapath.devices() and port.id in apply(datapath, port)


def test_an_operators_file_becomes_the_heartbeat(load, bus):
    conf = load(
        "[DEFAULT]\nhost = node1\n[SRIOV_NIC]\nexclude_devices =\n"
        "physical_device_mappings = physnet1:ens1, physnet1 : ens2,physnet2:ens3\n"
        "resource_provider_bandwidths = ens2:1000:2000\n"
        "[securitygroup]\nfirewall_driver = neutron.agent.firewall.NoopFirewallDriver\n"
    )
    agent = L2Agent(conf, bus)
    assert agent.agent_type == "NIC Switch agent"
    reported = agent.configurations()
    assert reported == reported | {
        "device_mappings": {"physnet1": ["ens1", "ens2"], "physnet2": ["ens3"]},
        "resource_provider_bandwidths": {"ens2": {"egress": 1000, "ingress": 2000}},
        "resource_provider_hypervisors": {"ens2": "node1"},
    }


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("physical_device_mappings =", "name at least one card"),
        ("physical_device_mappings = eth0", "not PHYSICAL_NETWORK:DEVICE"),
        ("physical_device_mappings = a:../eth0", "not PHYSICAL_NETWORK:DEVICE"),
        ("physical_device_mappings = a:eth0,b:eth0", "eth0 a second time"),
        ("exclude_devices = eth0", "not DEVICE:PCI_SLOT"),
        ("exclude_devices = eth0:07:00.2", "not DEVICE:PCI_SLOT"),
        ("exclude_devices = eth9:0000:07:00.2", "has no physical network"),
        ("resource_provider_bandwidths = eth9:1:1", "names eth9"),
    ],
)
def test_a_bad_option_is_named(build, text, said):
    with pytest.raises(ConfigError, match=said):
        build(text)


class Switch(test_l2.Memory):
    agent_type = constants.AGENT_TYPE_OVS
    vif_types = ("ovs",)


@pytest.mark.parametrize("database", ["sqlite"], indirect=True)
def test_it_runs_beside_a_switchs_agent(cards, mock_ip, start, load, install, request):
    install({GROUP: [Switch]})
    cloud, card = start(SERVER, background=True), cards[0]

    def run(text):
        options = "[DEFAULT]\nhost = h1\n[agent]\nextensions = qos\npolling_interval = 0.02\n"
        agent = L2Agent(load(options + text), cloud.core.bus, mock_ip)
        request.addfinalizer(agent.stop)
        agent.start()
        return agent

    switch, sriov = run("datapath = switch\n").datapath, run(INI)
    assert eventually(lambda: len(cloud.search("agent")) == 2)
    policy_id, rule = limited_policy(cloud, 20_000)
    minimums = f"qos/policies/{policy_id}/minimum_bandwidth_rules"
    for direction, kbps in (("egress", 4000), ("ingress", 9000)):
        body = {"direction": direction, "min_kbps": kbps}
        cloud.call("POST", minimums, {"minimum_bandwidth_rule": body})
    direct = direct_port(cloud, card, 1, mac_address=MAC, qos_policy_id=policy_id)
    normal = cloud.port(host="h1", mac_address=MAC, qos_policy_id=policy_id)
    card.pass_through(1, mac=MAC)
    switch.taps[tap_name(normal["id"])] = 1
    assert has_status(cloud, direct, "ACTIVE") and has_status(cloud, normal, "ACTIVE")

    cloud.call("PUT", rule, {"bandwidth_limit_rule": {"max_kbps": 30_000}})
    assert eventually(lambda: card.settings(1)["rate"] == {"max_tx": 30, "min_tx": 4})
    assert eventually(lambda: switch.port(normal).qos.egress.kbps == 30_000)

    # The other port has its MAC address, and must not be taken for it.
    cloud.delete("port", direct)
    assert eventually(lambda: card.settings(1)["link_state"] == "disable")
    sriov.stop()
    gone = direct_port(cloud, card, 2)
    cloud.core.bus.call(None, "q-plugin", "update_device_up", {"device": gone["id"], "host": "h1"})
    assert has_status(cloud, gone, "ACTIVE")
    run(INI)
    assert has_status(cloud, gone, "DOWN")
    assert cloud.show("port", normal)["status"] == "ACTIVE"
