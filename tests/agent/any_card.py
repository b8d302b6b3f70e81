"""SR-IOV tests that need only what every card has. They run on mocks and on emulated cards.

A subclass has the fixtures `cards`, eth0 and eth1, and `commands`.
"""

import uuid
from dataclasses import replace

import pytest

from ml2core.agent.l2.agent import L2Agent
from ml2core.agent.l2.datapaths import load_datapath
from ml2core.api.datapath import HostState, Port, Qos, RateLimit, Segment, function_name
from ml2core.testing.machines import eventually

MAC, OTHER_MAC = "fa:16:3e:12:34:56", "fa:16:3e:00:00:02"
INI = "[sriov_nic]\nphysical_device_mappings = physnet1:eth0,physnet2:eth1\n"
SERVER = """
[DEFAULT]
service_plugins = qos
[ml2]
mechanism_drivers = openvswitch,sriovnicswitch
extension_drivers = port_security,qos
"""


def port_on(card, number, mac=MAC, physical_network="physnet1", **fields):
    segment = Segment("n", "vlan", 101, physical_network)
    return Port(str(uuid.uuid4()), function_name(mac, card.slots[number]), mac, segment, **fields)


def apply(datapath, *ports):
    return datapath.apply(HostState(ports))


def warnings(caplog):
    return [each.getMessage() for each in caplog.records if each.levelname == "WARNING"]


def direct_port(cloud, card, number, **attributes):
    """A port as Nova binds it, on a network of its own."""
    physical_network = {"eth0": "physnet1", "eth1": "physnet2"}[card.name]
    provider = {"provider:network_type": "vlan", "provider:physical_network": physical_network}
    binding = {"binding:vnic_type": "direct", "binding:profile": {"pci_slot": card.slots[number]}}
    return cloud.port(cloud.network(provider), binding, host="h1", **attributes)


def has_status(cloud, port, status):
    return eventually(lambda: cloud.show("port", port)["status"] == status)


def limited_policy(cloud, kbps):
    policy = cloud.call("POST", "qos/policies", {"policy": {"name": "p"}})
    rules = f"qos/policies/{policy['id']}/bandwidth_limit_rules"
    rule = cloud.call("POST", rules, {"bandwidth_limit_rule": {"max_kbps": kbps}})
    return policy["id"], f"{rules}/{rule['id']}"


def check_a_ports_life(cloud, cards):
    """With any agent that runs for the cards on the host h1, and has the extension qos."""
    card, other_card = cards
    policy_id, rule = limited_policy(cloud, 20_000)
    port = direct_port(cloud, card, 1, mac_address=MAC, qos_policy_id=policy_id)
    twin = direct_port(cloud, other_card, 2, mac_address=MAC)
    assert (port["binding:vif_type"], port["status"]) == ("hw_veb", "DOWN")
    card.pass_through(1, mac=MAC)
    assert has_status(cloud, port, "ACTIVE")
    assert eventually(lambda: card.settings(1)["rate"]["max_tx"] == 20)
    assert card.settings(1)["spoofchk"]
    assert cloud.show("port", twin)["status"] == "DOWN"
    other_card.pass_through(2, mac=MAC)
    assert has_status(cloud, twin, "ACTIVE")

    cloud.call("PUT", rule, {"bandwidth_limit_rule": {"max_kbps": 30_000}})
    assert eventually(lambda: card.settings(1)["rate"]["max_tx"] == 30)
    cloud.update("port", port, port_security_enabled=False, security_groups=[])
    assert eventually(lambda: not card.settings(1)["spoofchk"])
    assert other_card.settings(2)["spoofchk"]
    for up, status in ((False, "DOWN"), (True, "ACTIVE")):
        cloud.update("port", port, admin_state_up=up)
        assert has_status(cloud, port, status)

    card.take_back(1)
    assert has_status(cloud, port, "DOWN")
    assert eventually(lambda: card.settings(1)["rate"]["max_tx"] == 0)
    assert cloud.show("port", twin)["status"] == "ACTIVE"


class AnyCardTests:
    @pytest.fixture
    def datapath(self, cards, commands, load):
        datapath = load_datapath("sriov", load(INI), commands)
        datapath.initialize()
        return datapath

    def test_it_finds_the_functions_that_guests_have(self, cards, datapath):
        card, other_card = cards
        card.set(0, mac=OTHER_MAC)
        assert not datapath.devices()
        card.pass_through(1, mac=MAC)
        other_card.add_macvtap(2, MAC)
        names = function_name(MAC, card.slots[1]), function_name(MAC, other_card.slots[2])
        assert datapath.devices().keys() == set(names)
        card.take_back(1)
        assert datapath.devices().keys() == {names[1]}

    def test_settings_follow_the_port_are_repaired_and_go_with_the_guest(self, cards, datapath):
        card = cards[0]

        def settings():
            return card.settings(1)["spoofchk"], card.settings(1)["rate"]["max_tx"]

        card.pass_through(1, mac=MAC)
        port = port_on(card, 1, sources=frozenset(), qos=Qos(RateLimit(20_400)))
        assert not apply(datapath, port)
        assert settings() == (True, 20)
        card.set(1, spoofchk="off", max_tx_rate=500)
        assert not apply(datapath, port)
        assert settings() == (True, 20)
        assert not apply(datapath, replace(port, sources=None, qos=Qos(RateLimit(1))))
        assert settings() == (False, 1)
        card.take_back(1)
        assert "is gone" in apply(datapath, port)[port.id]
        assert settings() == (True, 0)

    def test_a_refused_setting_is_logged_once_and_fails_nothing(self, cards, datapath, caplog):
        """These cards have neither a state nor a minimum."""
        card = cards[0]
        card.pass_through(1, mac=MAC)
        port = port_on(card, 1, qos=Qos(RateLimit(20_000), min_egress_kbps=5000))
        for _ in range(3):
            assert not apply(datapath, port)
        minimum, state = warnings(caplog)
        assert port.id in minimum and "min_tx_rate 5" in minimum and "state enable" in state
        assert card.settings(1)["rate"] == {"max_tx": 20, "min_tx": 0}
        assert not card.settings(1)["spoofchk"]

    @pytest.mark.parametrize("database", ["sqlite"], indirect=True)
    def test_the_agent_serves_a_ports_life(self, cards, commands, start, load):
        cloud = start(SERVER, background=True)
        options = "[DEFAULT]\nhost = h1\n[agent]\nextensions = qos\npolling_interval = 0.2\n"
        agent = L2Agent(load(INI + options), cloud.core.bus, commands)
        agent.start()
        try:
            assert eventually(lambda: cloud.search("agent"))
            check_a_ports_life(cloud, cards)
        finally:
            agent.stop()
