"""Drive a lab as its user would: through the API, and with real programs in the VMs."""

import contextlib
import re
import shutil
import signal
import subprocess
import sys
import time
from dataclasses import dataclass

from ml2core.lab import daemons, machines, vms
from ml2core.lab.client import Client
from ml2core.lab.layout import CONTROLLER, Lab
from ml2core.lab.processes import Daemon
from tests.processes import ML2, free_port

_ECHO_SERVER = """
import socket, socketserver, sys
class Echo(socketserver.BaseRequestHandler):
    def handle(self):
        while data := self.request.recv(65536):
            self.request.sendall(data)
socketserver.TCPServer.address_family = socket.AF_INET6
server = socketserver.ThreadingTCPServer(("::", int(sys.argv[1])), Echo)
print("listening", flush=True)
server.serve_forever()
"""
# For each line that it reads, it says whether some full packets came back on its one connection.
_ECHO_CLIENT = """
import socket, sys
connection = None
for _ in sys.stdin:
    try:
        connection = connection or socket.create_connection((sys.argv[1], sys.argv[2]), 1.5)
        connection.sendall(bytes(5000))
        missing = 5000
        while missing and (data := connection.recv(missing)):
            missing -= len(data)
        print(not missing, flush=True)
    except OSError:
        print(False, flush=True)
"""


def ml2_lab(directory, command, *words, **options):
    argv = [ML2, "lab", command, "--dir", str(directory), *map(str, words)]
    return subprocess.run(argv, capture_output=True, text=True, timeout=170, **options)


@contextlib.contextmanager
def running_lab(directory, datapaths, network_hosts=()):
    hosts = [f"--host={name}={datapath}" for name, datapath in datapaths.items()]
    hosts += [f"--network-host={name}" for name in network_hosts]
    try:
        started = ml2_lab(directory, "up", "--port", free_port(), *hosts)
        assert started.returncode == 0, started.stderr
        yield Lab.load(directory)
    finally:
        # pytest keeps its last few folders, so the logs can be read after a failure.
        for log in directory.glob("machines/*/*.log"):
            shutil.copy(log, directory / f"{log.parent.name}-{log.name}")
        ml2_lab(directory, "down", check=True)


@dataclass
class Machine:
    """A host, a VM or the outside host."""

    cloud: "Cloud"
    name: str

    def run(self, *words, check=True):
        argv = self._argv(words)
        done = subprocess.run(argv, capture_output=True, text=True, timeout=60)
        assert not (check and done.returncode), f"{words}: {done.stdout}{done.stderr}"
        return done.stdout

    def spawn(self, *words):
        """Start a program that runs until the end of the test."""
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        process = subprocess.Popen(self._argv(words), text=True, **pipes)
        self.cloud.cleanup.enter_context(process)
        self.cloud.cleanup.callback(process.kill)
        return process

    def pings(self, address, *options):
        """Whether any of a second's pings is answered."""
        said = self.run("ping", "-n", "-c1", "-i0.2", "-w1", *options, address, check=False)
        return "bytes from" in said

    def keep_pinging(self, address, interval=0.05):
        """Return a function that stops the pings, and gives the numbers of those that were lost."""
        process = self.spawn("ping", "-n", f"-i{interval}", address)
        process.stdout.readline()

        def lost():
            process.send_signal(signal.SIGINT)
            said = process.stdout.read()
            answered = {int(number) for number in re.findall(r"icmp_seq=(\d+) ttl", said)}
            sent = int(re.search(r"(\d+) packets transmitted", said)[1])
            assert answered, said
            # The last few may still have been on their way.
            return sorted(set(range(1, sent - 3)) - answered)

        return lost

    def serve_echo(self, port):
        process = self.spawn(sys.executable, "-Sc", _ECHO_SERVER, port)
        assert process.stdout.readline() == "listening\n"

    def connection(self, address, port):
        """Return a function that tells whether a TCP connection to an echo server carries data.

        It tries to connect until it has succeeded once, and then keeps to that connection.
        """
        process = self.spawn(sys.executable, "-Sc", _ECHO_CLIENT, address, port)

        def works():
            print(file=process.stdin, flush=True)
            return process.stdout.readline() == "True\n"

        return works

    def capture(self, device, *expression):
        """Return a function that stops tcpdump, and gives what it printed."""
        process = self.spawn("tcpdump", "--immediate-mode", "-lnevi", device, *expression)
        while "listening on" not in (line := process.stdout.readline()):
            assert line, "tcpdump did not start"

        def seen():
            time.sleep(0.3)
            process.terminate()
            return re.split(r"\n?\d+ packets? captured", process.stdout.read())[0].strip()

        return seen

    def _argv(self, words):
        return [*machines.enter(self.cloud.lab, self.name), *map(str, words)]


@dataclass
class Vm(Machine):
    port: dict

    @property
    def address(self):
        return next(f["ip_address"] for f in self.port["fixed_ips"] if "." in f["ip_address"])

    @property
    def address6(self):
        return next(f["ip_address"] for f in self.port["fixed_ips"] if ":" in f["ip_address"])

    @property
    def lease(self):
        """What the DHCP client was told, by udhcpc's names."""
        text = (self.cloud.lab.folder(self.name) / "lease").read_text()
        return dict(item.split("=", 1) for item in text.split("\0") if item)

    def update(self, **changes):
        self.port = self.cloud.update("ports", self.port["id"], **changes)

    def status(self):
        return self.cloud.api.request("GET", f"ports/{self.port['id']}")["status"]


class Cloud:
    """One test's use of a lab. `cleanup` undoes it, in reverse order."""

    def __init__(self, lab, cleanup):
        self.lab = lab
        self.api = Client(lab)
        self.cleanup = cleanup
        #: The daemon that wires a host's ports.
        self.wirer = "ovn-controller" if lab.has_ovn else "l2"

    def create(self, collection, **attributes):
        """`collection` is a path, such as "ports" or "qos/policies"."""
        resource = self.api.request("POST", collection, {_member(collection): attributes})
        self.cleanup.callback(self._delete_if_there, f"{collection}/{resource['id']}")
        return resource

    def update(self, collection, resource_id, **changes):
        body = {_member(collection): changes}
        return self.api.request("PUT", f"{collection}/{resource_id}", body)

    def delete(self, collection, resource_id):
        self.api.request("DELETE", f"{collection}/{resource_id}")

    def network(self, kind=None, *, ipv6=False, dhcp=False, subnet=None, **attributes):
        """A network with 10.0.0.0/24. Without DHCP it reaches only the hosts of its VMs."""
        kind = kind or ("geneve" if self.lab.has_ovn else "vxlan")
        if kind in ("flat", "vlan"):
            attributes.setdefault("provider:physical_network", "physnet1")
        network = self.create("networks", **{"provider:network_type": kind}, **attributes)
        subnets = [{"cidr": "10.0.0.0/24", "ip_version": 4, "enable_dhcp": dhcp, **(subnet or {})}]
        if ipv6:
            subnets.append({"cidr": "fd00:10::/64", "ip_version": 6, "enable_dhcp": False})
        for each in subnets:
            self.api.request("POST", "subnets", {"subnet": {"network_id": network["id"], **each}})
        return network

    def vm(self, network, host, **attributes):
        return self.plug(self.create("ports", network_id=network["id"], **attributes), host)

    def plug(self, port, host):
        self.cleanup.callback(vms.unplug, self.lab, port["id"])
        return Vm(self, vms.machine_name(port["id"]), vms.plug(self.lab, port["id"], host))

    def machine(self, name):
        return Machine(self, name)

    def settle(self):
        """Follow a wait for a status. With OVN that says only that the database has the rows."""
        if self.lab.has_ovn:
            self.machine(CONTROLLER).run("ovn-nbctl", "--wait=hv", "sync")
            for host in self.lab.hosts:
                self.machine(host.name).run("ovs-appctl", "revalidator/wait")

    def capture_wire(self, switch, host, *expression):
        """Capture at the host's port of the underlay or of a physical network."""
        device = f"{switch}-{self.lab.host(host).number}"
        return self.machine(CONTROLLER).capture(device, *expression)

    @contextlib.contextmanager
    def killed(self, machine, name):
        """kill -9 one of the lab's daemons, and start it again after the block."""
        daemon = Daemon(self.lab, machine, name)
        assert daemon.pid, f"{daemon} is not running"
        daemon.stop(signal.SIGKILL)
        try:
            yield
        finally:
            # A test may have started it with other settings meanwhile.
            daemon.log.with_suffix(".ini").unlink(missing_ok=True)
            daemons.start(self.lab, machine, name)

    def _delete_if_there(self, path):
        collection, _, resource_id = path.rpartition("/")
        # A rule of a QoS policy goes with the policy.
        if collection.count("/") < 2 and self.api.find(collection, id=resource_id):
            self.api.request("DELETE", path)


def _member(collection):
    name = collection.rpartition("/")[2].replace("-", "_")
    return name[:-3] + "y" if name.endswith("ies") else name[:-1]
