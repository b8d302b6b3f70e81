"""Neutron's SR-IOV agent on mock cards. tests/kernel runs it on emulated ones."""

import inspect

import pytest

from tests.agent.cards import MockCard, change

from .neutron import installation
from .sriov import check_neutrons_agent

pytestmark = pytest.mark.swap

# Only the agent's paths in sysfs and its two netlink calls are replaced.
_ON_MOCK_CARDS = """
import importlib.metadata, json, pathlib, sys
[program] = importlib.metadata.entry_points(name="neutron-sriov-nic-agent")
main = program.load()
from neutron.agent.linux.ip_lib import IpLinkCommand
from neutron.plugins.ml2.drivers.mech_sriov.agent.eswitch_manager import PciOsWrapper

sysfs = pathlib.Path(sys.argv.pop(1))
STATES = ["auto", "enable", "disable"]

def get_vfs(link):
    return {
        each["vf"]: {"mac": each["address"], "link_state": STATES.index(each["link_state"])}
        | {f"{name}_rate": rate for name, rate in each["rate"].items()}
        for each in json.loads((sysfs / link.name / "functions").read_text())
    }

def set_vf_feature(link, asked):
    settings = dict(asked.get("rate", {}))
    if "spoofchk" in asked:
        settings["spoofchk"] = "on" if asked["spoofchk"] else "off"
    if "link_state" in asked:
        settings["state"] = STATES[asked["link_state"]]
    change(sysfs / link.name, asked["vf"], settings)

for name in ("DEVICE_PATH", "PCI_PATH", "NUMVFS_PATH"):
    setattr(PciOsWrapper, name, getattr(PciOsWrapper, name).replace("/sys/class/net", str(sysfs)))
IpLinkCommand.get_vfs, IpLinkCommand.set_vf_feature = get_vfs, set_vf_feature
main()
"""


@pytest.mark.parametrize("database", ["sqlite"], indirect=True)
def test_neutrons_agent_serves_a_ports_life(start, rabbitmq, tmp_path):
    sysfs = tmp_path / "sysfs"
    cards = MockCard(sysfs, "eth0", 1), MockCard(sysfs, "eth1", 2)
    script = inspect.getsource(change) + _ON_MOCK_CARDS
    command = [installation() / "bin/python", "-c", script, sysfs]
    check_neutrons_agent(start, rabbitmq.url, tmp_path, cards, command)
    assert cards[1].settings(2)["link_state"] == "enable"
