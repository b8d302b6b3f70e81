"""What the L2 agent makes of an operator's files, and of the server's rules."""

import subprocess
from ipaddress import ip_network

import pytest

from ml2core.agent.l2.agent import L2Agent
from ml2core.agent.l2.security import to_rule
from ml2core.api import ConfigError
from ml2core.api.commands import CommandFailed, Commands
from ml2core.api.datapath import Rule, Segment, Source
from tests.processes import ML2

LINUXBRIDGE = """
[linux_bridge]
physical_interface_mappings = campus:eth1, lab : eth2
[VXLAN]
enable_vxlan = True
local_ip = 192.0.2.11
l2_population = true
[securitygroup]
firewall_driver = neutron.agent.linux.iptables_firewall.IptablesFirewallDriver
"""
OPENVSWITCH = """
[agent]
tunnel_types = vxlan
extensions = "qos"
[OVS]
bridge_mappings = physnet1:br-ex
local_ip = 192.0.2.21
[vxlan]
"""


def test_the_sections_choose_the_datapath(load, bus):
    agent = L2Agent(load(LINUXBRIDGE), bus)
    assert agent.agent_type == "Linux bridge agent"
    assert agent.configurations()["interface_mappings"] == {"campus": "eth1", "lab": "eth2"}
    assert L2Agent(load(OPENVSWITCH), bus).agent_type == "Open vSwitch agent"
    both = f"{LINUXBRIDGE}{OPENVSWITCH}[agent]\ndatapath = linuxbridge"
    assert L2Agent(load(both), bus).agent_type == "Linux bridge agent"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "sections for no datapath; set it to one of infiniband, linuxbridge, openvswitch"),
        (LINUXBRIDGE + OPENVSWITCH, "sections for linuxbridge and openvswitch"),
        ("[agent]\ndatapath = ovn", "'ovn' is not one of"),
        (LINUXBRIDGE + "[agent]\nextensions = fdb", "'fdb' is not one of: qos"),
        ("[vxlan]\nlocal_ip = eth0", "local_ip"),
    ],
)
def test_a_mistake_stops_the_start(load, bus, text, message):
    with pytest.raises(ConfigError, match=message):
        L2Agent(load(text), bus)


def test_the_command_names_a_missing_broker():
    done = subprocess.run([ML2, "agent", "l2"], capture_output=True, text=True)
    assert done.returncode == 1
    assert done.stderr.startswith("ml2: [DEFAULT] transport_url: an agent needs")


@pytest.mark.parametrize(
    ("version", "protocol", "low", "high", "expected"),
    [
        (4, 0, None, None, {}),
        (4, 6, 22, None, {"protocol": 6, "ports": (22, 22)}),
        (4, 1, 0, None, {"protocol": 1, "icmp_type": 0}),
        (4, 1, 8, 0, {"protocol": 1, "icmp_type": 8, "icmp_code": 0}),
        (6, 1, 128, None, {"protocol": 58, "icmp_type": 128}),
    ],
)
def test_a_rules_range_means_ports_or_an_icmp_type(version, protocol, low, high, expected):
    rule = {"direction": "egress", "ethertype": f"IPv{version}", "protocol": protocol}
    rule |= {"port_range_min": low, "port_range_max": high}
    assert to_rule(rule, None) == Rule("egress", version, **expected)


@pytest.mark.parametrize(
    "make",
    [
        lambda: Segment("a\nb", "vxlan"),
        lambda: Segment("a", "vxlan", "1 up"),
        lambda: Source("fa:16:3e:00:00:01\n", ip_network("10.0.0.1")),
        lambda: Rule("ingress", 4, 47, (1, 2)),
        lambda: Commands().batch("ip", [["link", "show", "a\nb"]]),
    ],
)
def test_text_cannot_pass_for_a_value(make):
    with pytest.raises(ValueError):
        make()


def test_a_command_takes_words_as_they_are_and_says_why_it_failed():
    text = "$(true) ; 'a'\n*"
    assert Commands().run("printf", "%s", text) == text
    with pytest.raises(CommandFailed, match="cannot run no-such-tool"):
        Commands().run("no-such-tool")
    with pytest.raises(CommandFailed, match="did not end within"):
        Commands(timeout=0.05).run("sleep", 10)
