"""Time how long a ping through SNAT is silent when the host of its router's gateway is cut off.

Run it as root. The lab has two network hosts, and a third host with the VM. The time is the longest
gap between answers to a ping every 20 ms.
"""

import argparse
import itertools
import re
import signal
import statistics
import subprocess
import time

from ml2core.lab import cables, machines, status, vms
from ml2core.lab.client import Client
from ml2core.lab.layout import CONTROLLER, DATAPATHS, OVN
from ml2core.lab.processes import wait_for

from .labs import lab_of

OUTSIDE = "203.0.113.1"


def routed_vm(lab):
    api = Client(lab)
    [public] = api.find("networks", name="public")
    network = api.request("POST", "networks", {"network": {}})
    body = {"network_id": network["id"], "cidr": "10.0.0.0/24", "ip_version": 4}
    subnet = api.request("POST", "subnets", {"subnet": body})
    gateway = {"external_gateway_info": {"network_id": public["id"]}}
    router = api.request("POST", "routers", {"router": gateway})
    api.request("PUT", f"routers/{router['id']}/add_router_interface", {"subnet_id": subnet["id"]})
    port = api.request("POST", "ports", {"port": {"network_id": network["id"]}})
    vms.plug(lab, port["id"], lab.hosts[-1].name)
    return vms.machine_name(port["id"])


def active_gateway(lab, vm):
    """The host that sends the most on `public` while the VM pings."""

    def sent(host):
        counter = f"/sys/class/net/public-{host.number}/statistics/rx_packets"
        return int(machines.inside(lab, CONTROLLER).run("cat", counter))

    before = {host: sent(host) for host in lab.network_hosts}
    machines.inside(lab, vm).run("ping", "-c30", "-i0.02", "-w25", OUTSIDE)
    return max(before, key=lambda host: sent(host) - before[host])


def seconds_silent(lab, vm, patience):
    """None if traffic has not come back."""
    host = active_gateway(lab, vm)
    words = [*machines.enter(lab, vm), "ping", "-nD", "-i0.02", OUTSIDE]
    with subprocess.Popen(words, stdout=subprocess.PIPE, text=True) as pinging:
        while "bytes from" not in (first := pinging.stdout.readline()):
            assert first, "ping has ended"
        cables.cut(lab, host)
        probe = [*machines.enter(lab, vm), "ping", "-c1", "-w1", OUTSIDE]
        deadline = time.monotonic() + patience
        while lost := subprocess.run(probe, capture_output=True).returncode:
            if time.monotonic() > deadline:
                break
        time.sleep(0.5)
        pinging.send_signal(signal.SIGINT)
        said = first + pinging.stdout.read()
    cables.join(lab, host)
    times = map(float, re.findall(r"\[([\d.]+)\] \d+ bytes from", said))
    return None if lost else max(later - earlier for earlier, later in itertools.pairwise(times))


def settle(lab):
    wait_for(
        lambda: all(h["healthy"] for h in status.gather(lab)["hosts"]), "a host is not healthy"
    )
    # For the tunnels' BFD sessions, and a gateway that moves back.
    time.sleep(15)


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--datapath", choices=(OVN, *DATAPATHS), default=OVN)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--two-hosts", action="store_true", help="leave the third host out")
    parser.add_argument("--patience", type=float, default=60, help="seconds to wait for traffic")
    args = parser.parse_args(arguments)
    names = ["n1", "n2"] if args.two_hosts else ["n1", "n2", "compute"]
    with lab_of(names[:2], **dict.fromkeys(names, args.datapath)) as lab:
        vm, times = routed_vm(lab), []
        for _ in range(args.rounds):
            settle(lab)
            if (seconds := seconds_silent(lab, vm, args.patience)) is None:
                print(f"{args.datapath}: no traffic after {args.patience:g} s")
                return
            times.append(seconds)
    print(f"{args.datapath}: median {statistics.median(times):.1f} s, worst {max(times):.1f} s")


if __name__ == "__main__":
    main()
