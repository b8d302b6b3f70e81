"""Neutron's SR-IOV agent, unmodified, against our server."""

import contextlib

from ml2core.testing.machines import SLOWNESS
from tests.agent.any_card import INI, SERVER, check_a_ports_life
from tests.processes import eventually

from .neutron import end, launch


def check_neutrons_agent(start, broker_url, folder, cards, command):
    """`command` starts the agent, and takes its arguments."""
    shared = f"[DEFAULT]\ntransport_url = {broker_url}\nrpc_response_timeout = 300\n"
    cloud = start(f"{SERVER}{shared}agent_down_time = 600\n", background=True)
    config, log = folder / "sriov_agent.ini", folder / "sriov_agent.log"
    config.write_text(
        f"{shared}host = h1\nstate_path = {folder}\n{INI}"
        "resource_provider_bandwidths = eth0:1000:2000\nresource_provider_default_hypervisor = h1\n"
        "[agent]\nextensions = qos\nroot_helper = env\npolling_interval = 1\n"
    )
    with contextlib.ExitStack() as cleanup:
        agent = launch([*command, f"--config-file={config}"], log)
        cleanup.callback(lambda: print(log.read_text()))
        cleanup.callback(end, agent)
        eventually(lambda: agent.poll() is not None or cloud.search("agent"), 200 * SLOWNESS)
        [reported] = cloud.search("agent")
        assert reported["binary"] == "neutron-sriov-nic-agent"
        check_a_ports_life(cloud, cards)
