"""Neutron's SR-IOV agent against our server, on mock cards."""

import contextlib
import inspect

import pytest

from tests.agent.any_card import INI, SERVER, check_a_ports_life
from tests.agent.cards import MockCard, change
from tests.processes import eventually

from .neutron import end, installation, launch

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
    shared = f"[DEFAULT]\ntransport_url = {rabbitmq.url}\nrpc_response_timeout = 300\n"
    cloud = start(f"{SERVER}{shared}agent_down_time = 600\n", background=True)
    config, log = tmp_path / "sriov_agent.ini", tmp_path / "sriov_agent.log"
    config.write_text(
        f"{shared}host = h1\nstate_path = {tmp_path}\n{INI}"
        "resource_provider_bandwidths = eth0:1000:2000\nresource_provider_default_hypervisor = h1\n"
        "[agent]\nextensions = qos\nroot_helper = env\npolling_interval = 1\n"
    )
    with contextlib.ExitStack() as cleanup:
        agent = launch([*command, f"--config-file={config}"], log)
        cleanup.callback(lambda: print(log.read_text()))
        cleanup.callback(end, agent)
        eventually(lambda: agent.poll() is not None or cloud.search("agent"), 200)
        [reported] = cloud.search("agent")
        assert reported["binary"] == "neutron-sriov-nic-agent"
        check_a_ports_life(cloud, cards)
    assert cards[1].settings(2)["link_state"] == "enable"
