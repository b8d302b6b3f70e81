"""Network namespaces that stand in for hosts and VMs, with sockets inside them."""

from __future__ import annotations

import contextlib
import os
import select
import socket
import time
import uuid
from collections.abc import Callable, Iterator
from dataclasses import replace
from ipaddress import ip_address, ip_network
from pathlib import Path
from typing import Any

from ml2core import config
from ml2core.agent.l2.datapaths import load_datapath
from ml2core.api.commands import Commands
from ml2core.api.datapath import Datapath, Port, Segment, Source

from . import frames

#: Every wait is this many times as long, for a slow machine such as an emulator.
SLOWNESS = float(os.environ.get("ML2_SLOWNESS", 1))
#: How long to wait for what should happen, and for what should not.
PATIENCE, SILENCE = 10.0 * SLOWNESS, 0.25 * SLOWNESS

_ALL_PROTOCOLS = 3


def eventually(condition: Callable[[], object]) -> bool:
    deadline = time.monotonic() + PATIENCE
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.02)
    return True


def received(sock: socket.socket, quiet: float = SILENCE) -> Iterator[bytes]:
    """What arrives until nothing has for `quiet` seconds."""
    while select.select([sock], [], [], quiet)[0] and (data := sock.recv(65536)):
        yield data


class Machine:
    """A namespace with no way out. `cleanup` removes it, and what was registered there."""

    def __init__(self, cleanup: contextlib.ExitStack) -> None:
        self.namespace = f"ml2kit-{uuid.uuid4().hex[:10]}"
        self.commands = Commands(self.namespace, timeout=Commands.timeout * SLOWNESS)
        self.cleanup = cleanup
        Commands().run("ip", "netns", "add", self.namespace)
        cleanup.callback(Commands().run, "ip", "netns", "delete", self.namespace)

    def ip(self, *lines: str) -> None:
        errors = self.commands.batch("ip", [line.split() for line in lines])
        assert not errors, errors

    def wire(self, name: str, other: Machine, other_name: str) -> None:
        """Join two machines with a veth pair, of which the other's end is up."""
        self.ip(f"link add name {name} type veth peer name {other_name} netns {other.namespace}")
        other.ip(f"link set dev {other_name} up")
        # A veth leaves checksums unfinished, and a switch in user space does not finish them.
        other.commands.run("ethtool", "-K", other_name, "tx", "off")

    def open(self, family: int, kind: int, protocol: int = 0) -> socket.socket:
        return self.commands.open_socket(family, kind, protocol)

    def capture(self, device: str = "eth0") -> socket.socket:
        """A socket for whole frames, which sees both directions."""
        sock = self.open(socket.AF_PACKET, socket.SOCK_RAW)
        sock.bind((device, _ALL_PROTOCOLS))
        return sock


class Host(Machine):
    #: The device on the underlay, a /24. It is up, and nothing has `address` yet.
    uplink = "eth0"
    #: The device on the physical network "physnet1". It is up.
    provider = "eth1"

    datapath: Datapath

    def __init__(self, cleanup: contextlib.ExitStack, directory: Path, address: str) -> None:
        super().__init__(cleanup)
        self.directory = directory
        self.address = address
        self.ini = directory / "agent.ini"
        self.ip("link set dev lo up")

    def start(self, name: str) -> None:
        """Build the datapath again, as a restart of the agent does."""
        conf = config.load([f"--config-file={self.ini}"])
        self.datapath = load_datapath(name, conf, self.commands)
        self.datapath.initialize()


class Vm(Machine):
    """It has the addresses 10.0.0.NUMBER and fd00::NUMBER, whatever its network."""

    port: Port

    def __init__(self, cleanup: contextlib.ExitStack, host: Host, number: int) -> None:
        super().__init__(cleanup)
        self.host = host
        self.port_id = str(uuid.uuid4())
        self.mac = f"fa:16:3e:00:00:{number:02x}"
        self.addresses = {4: f"10.0.0.{number}", 6: f"fd00::{number}"}
        self.link_local = f"fe80::f816:3eff:fe00:{number:x}"

    def boot(self, device: str, segment: Segment) -> None:
        self.ip(
            f"link set dev eth0 down address {self.mac} mtu {segment.mtu}",
            "link set dev eth0 addrgenmode none",
            "link set dev eth0 up",
            f"address add {self.addresses[4]}/24 dev eth0",
            f"address add {self.addresses[6]}/64 dev eth0 nodad",
            f"address add {self.link_local}/64 dev eth0 nodad",
        )
        addresses = frozenset(map(ip_address, self.addresses.values()))
        self.port = Port(self.port_id, device, self.mac, segment, addresses)

    def change(self, **fields: Any) -> None:
        self.port = replace(self.port, **fields)

    def own_sources(self) -> frozenset[Source]:
        prefixes = map(ip_network, [*self.addresses.values(), self.link_local])
        return frozenset(Source(self.mac, prefix) for prefix in prefixes)

    def bound(self, version: int, kind: int, port: int = 0) -> socket.socket:
        sock = self.open(socket.AF_INET if version == 4 else socket.AF_INET6, kind)
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        sock.bind((self.addresses[version], port))
        return sock

    @contextlib.contextmanager
    def connection(
        self, other: Vm, port: int = 80, version: int = 4, seconds: float = PATIENCE
    ) -> Iterator[tuple[socket.socket, socket.socket]]:
        """Both ends of a TCP connection to `other`."""
        with (
            other.bound(version, socket.SOCK_STREAM, port) as listener,
            self.bound(version, socket.SOCK_STREAM) as client,
        ):
            listener.listen()
            listener.settimeout(seconds)
            client.settimeout(seconds)
            client.connect(listener.getsockname())
            with listener.accept()[0] as server:
                yield client, server

    def connects(self, other: Vm, port: int = 80, version: int = 4) -> bool:
        """One brief attempt: use `eventually` for what should work."""
        try:
            with self.connection(other, port, version, SILENCE):
                return True
        except OSError:
            return False

    def echoes(self, other: Vm, size: int = 1, version: int = 4, port: int = 7) -> bool:
        """Whether `size` bytes of UDP get to `other` and back."""
        with (
            other.bound(version, socket.SOCK_DGRAM, port) as server,
            self.bound(version, socket.SOCK_DGRAM) as client,
        ):
            for sender, receiver in ((client, server), (server, client)):
                sender.sendto(bytes(size), receiver.getsockname())
                if next(received(receiver), None) != bytes(size):
                    return False
        return True

    def delivers(self, other: Vm, /, **named: bytes) -> set[str]:
        """Send frames, and return the names of those that `other` gets, however they are tagged."""
        with self.capture() as out, other.capture() as into:
            for frame in named.values():
                out.send(frame)
            heard = list(received(into))
        return {
            name
            for name, sent in named.items()
            if any(got[:12] == sent[:12] and sent[18:] in got for got in heard)
        }

    def frame(self, content: bytes, to: Vm | None = None) -> bytes:
        return frames.ethernet(self.mac, to.mac if to else frames.BROADCAST, content)
