"""Unmodified networking-generic-switch in `ml2 serve`, with only the switch mocked."""

import json

import pytest

from tests.processes import ServerProcess, eventually

from .support import VLANS, bare_metal, database_text

pytestmark = pytest.mark.external

SWITCH = """
[DEFAULT]
debug = true
[ml2]
mechanism_drivers = openvswitch,genericswitch
[genericswitch:Leaf-1]
device_type = {device_type}
ip = 127.0.0.1
port = {port}
username = netops
password = hunter2-of-the-switch
secret = enable-of-the-switch
passphrase = phrase-of-the-switch
ngs_physical_networks = physnet1
ngs_trunk_ports = Ethernet48
ngs_ssh_connect_timeout = 0
"""
DIALECTS = {
    "netmiko_arista_eos": {
        "create": "vlan 100; name {}; interface Ethernet48; switchport trunk allowed vlan add 100",
        "plug": "interface Ethernet1; switchport mode access; switchport access vlan 100",
        "unplug": "interface Ethernet1; no switchport access vlan 100; no switchport mode trunk; "
        "switchport trunk allowed vlan none",
        "delete": "interface Ethernet48; switchport trunk allowed vlan remove 100; no vlan 100",
    },
    "netmiko_cisco_nxos": {
        "create": "vlan 100; name {}; exit; interface Ethernet48; switchport mode trunk; "
        "switchport trunk allowed vlan add 100; exit",
        "plug": "interface Ethernet1; switchport mode access; switchport access vlan 100; exit",
        "unplug": "interface Ethernet1; no switchport access vlan; exit",
        "delete": "interface Ethernet48; switchport trunk allowed vlan remove 100; exit; "
        "no vlan 100",
    },
}


def configure(folder, switch, device_type="netmiko_arista_eos"):
    return ServerProcess(folder, VLANS + SWITCH.format(device_type=device_type, port=switch.port))


def heard(switch):
    return "; ".join(switch.take())


def assert_no_secret(server, *more):
    for text in (server.log.read_text(), database_text(server.ini.parent), *more):
        assert "of-the-switch" not in text


@pytest.mark.parametrize("device_type", DIALECTS)
def test_the_switch_follows_the_database_through_an_outage(tmp_path, switch, device_type):
    says = DIALECTS[device_type]
    with configure(tmp_path, switch, device_type) as server:
        network = server.network()
        assert heard(switch) == says["create"].format(network["id"].replace("-", ""))
        server.subnet(network)
        port = server.port(network, bare_metal("Leaf-1", "Ethernet1"))
        assert heard(switch) == says["plug"]
        shown = server.show("port", port)
        assert (shown["status"], shown["binding:vif_type"]) == ("ACTIVE", "other")

        switch.stop()
        server.delete("port", port)
        server.delete("network", network)
        assert "GenericSwitchNetmikoConnectError" in database_text(tmp_path)
        same_vlan = {
            "provider:network_type": "vlan",
            "provider:physical_network": "physnet1",
            "provider:segmentation_id": 100,
        }
        assert server.request("POST", "networks", {"network": same_vlan}).status == 409

        switch.start()
        eventually(lambda: "no vlan 100" in switch.received)
        assert heard(switch) == f"{says['unplug']}; {says['delete']}"
        assert_no_secret(server)


def test_a_machine_s_old_port_is_unplugged_before_its_new_one_is_plugged(tmp_path, switch):
    says = DIALECTS["netmiko_arista_eos"]
    with configure(tmp_path, switch) as server:
        network = server.network()
        old = server.port(network, bare_metal("Leaf-1", "Ethernet1"))
        switch.take()
        switch.password = "changed"
        server.update("port", old, {"binding:host_id": "", "binding:profile": {}})
        refused = server.request("POST", "networks", {"network": {}})
        assert refused.error == (500, "MechanismDriverError")
        switch.password = "hunter2-of-the-switch"
        new = server.port(network, bare_metal("Leaf-1", "Ethernet1"))
        eventually(lambda: server.show("port", new)["status"] == "ACTIVE")
        of_ports = [line for line in switch.take() if "101" not in line and "48" not in line]
        assert "; ".join(of_ports) == f"{says['unplug']}; {says['plug']}"
        assert "Authentication" in server.log.read_text()
        assert_no_secret(server, refused.message)

        unknown = server.port(network, bare_metal("Leaf-9", "Ethernet2", "node-2"))
        assert "Leaf-9 is not configured" in server.ml2("explain", unknown["id"]).stdout
        two_lines = server.port(network, bare_metal("Leaf-1", "Ethernet2\nshutdown", "node-3"))
        assert two_lines["binding:vif_type"] == "binding_failed"
        assert "shutdown" not in switch.received


def test_the_contract_kit_runs_it(tmp_path):
    ini = "[genericswitch:leaf]\ndevice_type = netmiko_fake\n"
    examined = ServerProcess(tmp_path, ini).ml2("drivers", "test", "genericswitch")
    assert examined.returncode == 0, examined.stdout + examined.stderr


def test_the_commands_know_the_driver_and_open_no_connection(tmp_path, switch):
    server = configure(tmp_path, switch)
    rows = {row["name"]: row for row in json.loads(server.ml2("drivers", "list", "--json").stdout)}
    assert rows["genericswitch"]["enabled"]
    assert rows["genericswitch"]["package"].replace("_", "-") == "networking-generic-switch"
    assert "it needs neutron.common.ovn.constants," in rows["baremetal-l2vni"]["summary"]
    assert server.ml2("config", "check").returncode == 0
    assert switch.connections == 0

    misspelt = configure(tmp_path, switch, "netmiko_arista_os").ml2("config", "check")
    assert misspelt.returncode == 1
    assert "Did you mean netmiko_arista_eos?" in misspelt.stdout + misspelt.stderr
