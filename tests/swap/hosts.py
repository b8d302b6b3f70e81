"""Simulated hosts. Each has its own network, /run and processes, and a route only to the others."""

import itertools
import os
import re
import shlex
import signal
import subprocess
import time

from tests.processes import eventually, run

from .neutron import end, launch

OUTSIDE = "203.0.113.1"

_BOOT = """
mount -t sysfs none /sys
mount -t tmpfs -o mode=755 none /run
mkdir /run/netns /run/openvswitch
ip link set lo up
touch "$0"
sleep infinity & wait
"""
# The usual script would write the machine's /etc/resolv.conf.
_ON_LEASE = """#!/bin/sh
[ "$1" = bound ] || exit 0
ip -4 address flush dev eth0
ip address add "$ip/$mask" dev eth0
ip link set eth0 mtu "$mtu"
[ -z "$router" ] || ip route replace default via "$router"
echo "$ip"
"""


class Place:
    """Somewhere to run commands."""

    prefix: list[str]

    def run(self, command):
        return run(*self.prefix, "sh", "-ec", command)

    def succeeds(self, command):
        return not subprocess.run(
            [*self.prefix, "sh", "-c", command], capture_output=True
        ).returncode

    def reaches(self, address):
        return self.succeeds(f"ping -c 1 -W 2 {address}")


class Machine(Place):
    def __init__(self, folder, cleanup):
        self.folder, self.name, self._cleanup = folder, folder.name, cleanup
        self._running = {}
        folder.mkdir()
        apart = "--net", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc"
        boot = ["setpriv", "--pdeathsig", "KILL", "unshare", *apart, "bash", "-ec", _BOOT]
        first = launch([*boot, folder / "booted"], folder / "boot.log")
        cleanup.callback(end, first)
        eventually((folder / "booted").exists)
        self.pid = first.pid
        processes = f"--pid=/proc/{self.pid}/ns/pid_for_children"
        self.prefix = ["nsenter", f"--target={self.pid}", "--net", "--mount", processes]

    def start(self, name, command):
        log = self.folder / f"{name}.log"
        process = launch([*self.prefix, *shlex.split(command)], log)
        self._cleanup.callback(end, process)
        self._running[name] = process, command

    def stop(self, name):
        """As in a crash."""
        end(self._running[name][0])

    def restart(self, name):
        self.stop(name)
        self.start(name, self._running[name][1])

    def log(self, name):
        return (self.folder / f"{name}.log").read_text()


class Fabric(Machine):
    """The switches between the hosts. It is also the world beyond the external network."""

    def __init__(self, folder, cleanup):
        super().__init__(folder, cleanup)
        self.run("ip link add tunnels up type bridge; ip link add public up type bridge")
        self.run(f"ip address add {OUTSIDE}/24 dev public")

    def cable(self, switch, host, device):
        # Only the machine's own process table knows both namespaces.
        link = f"ip link add {host.name}-{device} up master {switch} type veth"
        peer = f"peer name {device} netns {host.pid}"
        run("nsenter", f"--target={self.pid}", "--net", *link.split(), *peer.split())
        # Open vSwitch in user space does not finish the checksums that a veth leaves open.
        self.run(f"ethtool -K {host.name}-{device} tx off")
        host.run(f"ethtool -K {device} tx off; ip link set {device} up")


class Host(Machine):
    def __init__(self, folder, cleanup, fabric, address, broker_port):
        super().__init__(folder, cleanup)
        self.address, self.has_switch = address, False
        fabric.cable("tunnels", self, "eth0")
        fabric.cable("public", self, "eth1")
        (folder / "on-lease").write_text(_ON_LEASE)
        (folder / "on-lease").chmod(0o755)
        # A socket in the file system carries the broker's port into the host's own loopback.
        path, options = folder / "bus", "fork,backlog=128"
        relay = ["socat", f"UNIX-LISTEN:{path},{options}", f"TCP:127.0.0.1:{broker_port},nodelay"]
        cleanup.callback(end, launch(relay, folder / "relay.log"))
        listen = f"TCP-LISTEN:{broker_port},bind=127.0.0.1,nodelay,{options}"
        self.start("relay", f"socat {listen} UNIX-CONNECT:{path}")

    def start_switch(self):
        self.has_switch = True
        self.run("ovsdb-tool create /run/openvswitch/conf.db")
        remotes = "--remote=punix:/run/openvswitch/db.sock --remote=ptcp:6640:127.0.0.1"
        self.start("ovsdb", f"ovsdb-server /run/openvswitch/conf.db --pidfile {remotes}")
        self.run("ovs-vsctl --retry --timeout=60 --no-wait init")
        self.start("vswitchd", "ovs-vswitchd --disable-system --pidfile")
        for bridge, device in (("br-phy", "eth0"), ("br-ex", "eth1")):
            self.add_bridge(bridge)
            self.run(f"ip link set {device} arp off; ovs-vsctl add-port {bridge} {device}")
        self.add_bridge("br-int", "fail_mode=secure")
        self.run(f"ip address add {self.address}/24 dev br-phy; ip link set br-phy up")

    def add_bridge(self, name, settings=""):
        self.run(f"ovs-vsctl add-br {name} -- set bridge {name} datapath_type=netdev {settings}")

    def attach(self, port, bridge="br-int"):
        """Add the port's tap to a bridge, as Nova does."""
        tap = tap_of(port)
        if not self.has_switch:
            bridge = f"brq{port['network_id'][:11]}"
            self.succeeds(f"ip link add {bridge} up type bridge forward_delay 0")
            self.run(f"ip link set {tap} master {bridge}")
            return
        ids = f"iface-id={port['id']}", f"attached-mac='\"{port['mac_address']}\"'"
        settings = " ".join(f"external_ids:{each}" for each in (*ids, "iface-status=active"))
        self.run(f"ovs-vsctl add-port {bridge} {tap} -- set interface {tap} {settings}")


def tap_of(port):
    return f"tap{port['id'][:11]}"


class Vm(Place):
    """A namespace, joined to its host by a veth pair."""

    def __init__(self, host, port):
        self.host, self.port, self.address = host, port, port["fixed_ips"][0]["ip_address"]
        name = f"vm-{port['id'][:11]}"
        self.prefix = [*host.prefix, "ip", "netns", "exec", name]
        peer = f"peer name eth0 address {port['mac_address']} netns {name}"
        host.run(f"ip netns add {name}; ip link add {tap_of(port)} up type veth {peer}")
        self.run("ethtool -K eth0 tx off; ip link set lo up; ip link set eth0 up")

    def lease(self):
        script = self.host.folder / "on-lease"
        return self.run(f"busybox udhcpc -i eth0 -fnq -t 40 -T 2 -O mtu -s {script}").strip()


class Pinging:
    """A ping that runs as long as the block does. Then `lost` counts the gaps in its replies."""

    INTERVAL = 0.05

    def __init__(self, place, address, log):
        self._command = [*place.prefix, "ping", "-D", "-i", str(self.INTERVAL), address]
        self._log = log

    def __enter__(self):
        self._log.write_text("")
        self._process = launch(self._command, self._log)
        eventually(self._replies)
        return self

    def __exit__(self, failure, *_):
        try:
            if not failure:
                ended = time.time()
                eventually(lambda: self._replies()[-1][1] > ended + 1, 90)
        finally:
            os.killpg(self._process.pid, signal.SIGKILL)
            self._process.wait()
        replies = self._replies()
        self.sent = replies[-1][0]
        self.lost = self.sent - len({number for number, _ in replies})
        gaps = [b[1] - a[1] for a, b in itertools.pairwise(replies) if b[0] > a[0] + 1]
        self.seconds_cut_off = sum(gaps)

    def _replies(self):
        """Each one's number and time."""
        found = re.findall(
            r"^\[([0-9.]+)\] \d+ bytes .* icmp_seq=(\d+) ", self._log.read_text(), re.M
        )
        return sorted((int(number), float(at)) for at, number in found)
