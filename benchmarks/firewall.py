"""Time how soon after the API's answer a policy of 1,000 rules is enforced, in a lab.

Run it as root. One VM pings another through a router every 5 ms. Each round replaces the whole
policy, and only its last rule decides whether the pings pass.
"""

import argparse
import re
import statistics
import subprocess
import threading
import time

from ml2core.lab import machines, vms
from ml2core.lab.client import Client

from .labs import one_host_lab


def build(lab, api):
    """Returns the sender's machine, the receiver's address, and the router's port beside it."""
    router = api.request("POST", "routers", {"router": {}})
    ports = []
    for number in (1, 2):
        network = api.request("POST", "networks", {"network": {"port_security_enabled": False}})
        on_it = {"network_id": network["id"]}
        cidr = {"cidr": f"10.0.{number}.0/24", "ip_version": 4, "enable_dhcp": False}
        subnet = api.request("POST", "subnets", {"subnet": on_it | cidr})
        path = f"routers/{router['id']}/add_router_interface"
        api.request("PUT", path, {"subnet_id": subnet["id"]})
        ports.append(vms.plug(lab, api.request("POST", "ports", {"port": on_it})["id"], "h1"))
    [interface] = api.find("ports", device_id=router["id"], **on_it)
    return vms.machine_name(ports[0]["id"]), ports[1]["fixed_ips"][0]["ip_address"], interface["id"]


def make_rules(api, count, first_port, last_action):
    rules = [
        {
            "action": "allow",
            "protocol": "tcp",
            "source_ip_address": f"172.16.{number // 250}.{number % 250}",
            "destination_port": str(first_port + number),
        }
        for number in range(count - 1)
    ] + [{"action": last_action, "protocol": "icmp"}]
    pieces = (rules[start : start + 1000] for start in range(0, count, 1000))
    made = (api.request("POST", "fwaas/firewall_rules", {"firewall_rules": p}) for p in pieces)
    return [rule["id"] for piece in made for rule in piece]


def measure(lab, count, rounds):
    api = Client(lab)
    sender, address, interface = build(lab, api)
    lists = {a: make_rules(api, count, p, a) for a, p in (("deny", 1), ("allow", 20000))}
    policy = api.request("POST", "fwaas/firewall_policies", {"firewall_policy": {}})
    group = {"ingress_firewall_policy_id": policy["id"], "ports": [interface]}
    api.request("POST", "fwaas/firewall_groups", {"firewall_group": group})

    # ping says when each reply came, so a busy reader adds nothing to the figure.
    replies = []
    argv = [*machines.enter(lab, sender), "ping", "-nD", "-i0.005", address]
    with subprocess.Popen(argv, stdout=subprocess.PIPE, text=True) as ping:
        matches = (re.match(r"\[([0-9.]+)\] \d+ bytes", line) for line in ping.stdout)
        times = (float(match[1]) for match in matches if match)
        threading.Thread(target=lambda: [replies.append(t) for t in times], daemon=True).start()
        try:
            time.sleep(5)
            for action in ("allow", "deny") * rounds:
                asked, body = time.time(), {"firewall_policy": {"firewall_rules": lists[action]}}
                api.request("PUT", f"fwaas/firewall_policies/{policy['id']}", body)
                answered = time.time()
                while api.find("fwaas/firewall_groups")[0]["status"] != "ACTIVE":
                    assert time.time() - answered < 60, "the group did not become ACTIVE"
                    time.sleep(0.5)
                time.sleep(1)
                assert (time.time() - replies[-1] < 0.9) == (action == "allow"), "not enforced"
                since = [each for each in replies if each > asked] or [asked]
                yield action, (since[0] if action == "allow" else since[-1]) - answered
        finally:
            ping.kill()


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rules", type=int, default=1000)
    parser.add_argument("--rounds", type=int, default=5)
    args = parser.parse_args(arguments)
    with one_host_lab("linuxbridge") as lab:
        results = list(measure(lab, args.rules, args.rounds))
    for action, effect in (("allow", "the first ping passes"), ("deny", "the last ping passes")):
        seconds = [each for kind, each in results if kind == action]
        print(
            f"{args.rules} rules, the last to {action}: {effect} after "
            f"{statistics.median(seconds):.2f} s (median), {max(seconds):.2f} s (worst)"
        )


if __name__ == "__main__":
    main()
