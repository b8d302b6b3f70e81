"""Time the L2 agent in a lab: one tap to ACTIVE, many ports at once, and the cost of idling.

Run it as root. The ports are on one VXLAN network, in the default security group.
"""

import argparse
import contextlib
import os
import signal
import statistics
import time
from dataclasses import replace
from pathlib import Path

from ml2core.api.datapath import tap_name
from ml2core.config.options import AGENT_OPTIONS
from ml2core.lab import machines, services
from ml2core.lab.client import Client
from ml2core.lab.layout import DATAPATHS
from ml2core.lab.processes import Daemon

from .labs import one_host_lab

DEFAULTS = {o.name: o.default for o in AGENT_OPTIONS["agent"] if o.name.endswith("_interval")}


def restart_with_defaults(lab):
    """The lab's agents report more often than an operator's."""
    # But within the lab's short agent_down_time, or ports would wait for a "dead" agent.
    defaults = DEFAULTS | {"report_interval": 15}
    agent = next(agent for agent in services.agents(lab) if agent.name == "l2")
    Daemon(lab, agent.host.name, "l2").stop(signal.SIGTERM)
    ini = {**agent.ini, "agent": {**agent.ini["agent"], **defaults}}
    return services.start_agent(lab, replace(agent, ini=ini))


def seconds_to_active(lab, network, count):
    """From just before the first tap is made until the API shows the last port ACTIVE."""
    api = Client(lab)
    port = {"network_id": network["id"], "binding:host_id": "h1", "device_owner": "compute:bench"}
    port["device_id"] = str(time.time())
    ports = api.request("POST", "ports", {"ports": [port] * count})
    # A hypervisor takes a while to start a VM, too.
    time.sleep(0.5 + count / 100)
    lines = [
        ["link", "add", "name", name, "type", "veth", "peer", "name", f"vm{name[3:]}"]
        for name in (tap_name(each["id"]) for each in ports)
    ]
    started = time.monotonic()
    assert not machines.inside(lab, "h1").batch("ip", lines)
    while len(api.find("ports", device_id=port["device_id"], status="ACTIVE", fields="id")) < count:
        assert time.monotonic() - started < 120, "the ports did not become ACTIVE"
        time.sleep(0.01 if count == 1 else 0.1)
    return time.monotonic() - started


def cpu_with_tools(pid):
    """The seconds of a process, of its children that have ended, and of those that run."""
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    seconds = sum(map(int, fields[11:15])) / os.sysconf("SC_CLK_TCK")
    for children in Path(f"/proc/{pid}/task").glob("*/children"):
        # A thread or a tool may end meanwhile.
        with contextlib.suppress(OSError):
            seconds += sum(map(cpu_with_tools, children.read_text().split()))
    return seconds


def idle_percent(agent, seconds):
    """Of one core, with the tools that the agent runs."""
    # The first two repairs after a change still read the host, to check it.
    time.sleep(2 * DEFAULTS["repair_interval"] + 2)
    before = cpu_with_tools(agent.pid)
    time.sleep(seconds)
    return 100 * (cpu_with_tools(agent.pid) - before) / seconds


def measure(lab, args):
    api, agent = Client(lab), restart_with_defaults(lab)
    network = api.request("POST", "networks", {"network": {}})
    subnet = {"cidr": "10.0.0.0/16", "ip_version": 4, "enable_dhcp": False}
    api.request("POST", "subnets", {"subnet": {"network_id": network["id"], **subnet}})
    seconds_to_active(lab, network, 1)

    def one_at_a_time(host_has):
        times = [seconds_to_active(lab, network, 1) for _ in range(10)]
        median = statistics.median(times)
        print(f"  tap to ACTIVE, {host_has}: median {median:.3f} s, worst {max(times):.3f} s")
        print(f"  idle, {host_has}: {idle_percent(agent, args.idle_seconds):.2f}% of a core")

    one_at_a_time("about 10 ports")
    print(f"  {args.ports} ports at once: {seconds_to_active(lab, network, args.ports):.2f} s")
    one_at_a_time(f"over {args.ports} ports")


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--datapath", choices=DATAPATHS, action="append")
    parser.add_argument("--ports", type=int, default=200)
    parser.add_argument("--idle-seconds", type=float, default=60)
    args = parser.parse_args(arguments)
    for datapath in args.datapath or DATAPATHS:
        with one_host_lab(datapath) as lab:
            print(datapath)
            measure(lab, args)


if __name__ == "__main__":
    main()
