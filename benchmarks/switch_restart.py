"""Time how long a tunnel passes nothing when Open vSwitch's daemons are killed and started again.

Run it as root. The time is the longest gap between answers to a ping every 10 ms, so it includes
the daemons' own start. The periodic repair is an hour off.
"""

import argparse
import itertools
import re
import signal
import statistics
import subprocess
import time
from dataclasses import replace

from ml2core.lab import machines, services, vms
from ml2core.lab.client import Client
from ml2core.lab.processes import Daemon

from .labs import lab_of

STARTS = {"ovsdb-server": machines.start_ovsdb_server, "ovs-vswitchd": machines.start_vswitchd}


def two_vms(lab):
    """Return the words that ping from a VM on h1 to one on h2."""
    api = Client(lab)
    network = api.request("POST", "networks", {"network": {}})
    subnet = {"cidr": "10.0.0.0/24", "ip_version": 4, "enable_dhcp": False}
    api.request("POST", "subnets", {"subnet": {"network_id": network["id"], **subnet}})
    one, other = api.request("POST", "ports", {"ports": [{"network_id": network["id"]}] * 2})
    vms.plug(lab, one["id"], "h1")
    vms.plug(lab, other["id"], "h2")
    inside = machines.enter(lab, vms.machine_name(one["id"]))
    return [*inside, "ping", "-nD", "-i0.01", other["fixed_ips"][0]["ip_address"]]


def seconds_silent(lab, ping, names):
    if names == ["ovsdb-server"]:
        # ovs-vswitchd doubles its pause before it reconnects, if the last connection was brief.
        time.sleep(7)
    with subprocess.Popen(ping, stdout=subprocess.PIPE, text=True) as pinging:
        while "bytes from" not in (first := pinging.stdout.readline()):
            assert first, "ping has ended"
        for name in names:
            Daemon(lab, "h1", name).stop(signal.SIGKILL)
        for name in names:
            STARTS[name](lab, lab.host("h1"))
        time.sleep(5)
        ended = time.time()
        pinging.send_signal(signal.SIGINT)
        said = first + pinging.stdout.read()
    times = [*map(float, re.findall(r"\[([\d.]+)\] \d+ bytes from", said)), ended]
    assert ended - times[-2] < 1, "traffic did not come back within 5 s"
    return max(later - earlier for earlier, later in itertools.pairwise(times))


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    args = parser.parse_args(arguments)
    with lab_of(h1="openvswitch", h2="linuxbridge") as lab:
        agent = services.l2_agent(lab, lab.host("h1"))
        options = {**agent.ini["agent"], "repair_interval": 3600}
        Daemon(lab, "h1", "l2").stop()
        services.start_agent(lab, replace(agent, ini={**agent.ini, "agent": options}))
        ping = two_vms(lab)
        for names in (["ovs-vswitchd"], ["ovsdb-server"], list(STARTS)):
            times = [seconds_silent(lab, ping, names) for _ in range(args.rounds)]
            median = statistics.median(times)
            print(f"{' and '.join(names)}: median {median:.2f} s, worst {max(times):.2f} s")


if __name__ == "__main__":
    main()
