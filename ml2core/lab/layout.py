"""What a lab consists of, and the names of its parts."""

import hashlib
import json
import os
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path

#: Holds the switches between the hosts, the server, and RabbitMQ or OVN's databases.
CONTROLLER = "controller"
#: Stands for the rest of the world, on the physical network `public`.
OUTSIDE = "outside"
OUTSIDE_ADDRESSES = ("203.0.113.1/24", "2001:db8:113::1/64")
PHYSICAL_NETWORKS = ("physnet1", "public")
#: Each is a bridge on the controller, and an interface of the same name on every host.
NETWORKS = ("management", "underlay", *PHYSICAL_NETWORKS)
#: Those of the L2 agent. A host may have OVN in its place.
DATAPATHS = ("linuxbridge", "openvswitch")
OVN = "ovn"
#: The first three octets of the network that carries messages, and of the one for tunnels.
MANAGEMENT, UNDERLAY = "198.18.0", "198.18.1"
CONTROLLER_ADDRESS = f"{MANAGEMENT}.254"
_MAX_HOSTS = 100


class LabError(Exception):
    """The lab cannot do what was asked. The message names the cause and the fix."""


@dataclass(frozen=True)
class Host:
    name: str
    datapath: str
    #: From 1; the last octet of its addresses.
    number: int

    @property
    def tunnel_address(self) -> str:
        return f"{UNDERLAY}.{self.number}"

    @property
    def has_openvswitch(self) -> bool:
        return self.datapath != "linuxbridge"


@dataclass(frozen=True)
class Site:
    """The folder of a lab. Its path alone names all that the lab leaves on the machine."""

    directory: Path

    @property
    def id(self) -> str:
        return f"ml2-{hashlib.sha256(os.fsencode(self.directory)).hexdigest()[:8]}"

    @property
    def description(self) -> Path:
        return self.directory / "lab.json"

    @property
    def machines(self) -> Path:
        return self.directory / "machines"

    def namespace(self, machine: str) -> str:
        return f"{self.id}-{machine}"

    def folder(self, machine: str) -> Path:
        """Where a machine keeps its ini files, logs and state."""
        return self.machines / machine


@dataclass(frozen=True)
class Lab(Site):
    port: int
    hosts: tuple[Host, ...]
    #: The names of the network hosts, if they were chosen.
    chosen: tuple[str, ...] = ()

    @classmethod
    def plan(
        cls,
        directory: Path,
        port: int,
        datapaths: Mapping[str, str],
        network_hosts: Collection[str] = (),
    ) -> "Lab":
        # oslo.config would expand these in the path of an ini file.
        if not str(directory).isprintable() or set(str(directory)) & set("$*?["):
            raise LabError("choose a --dir whose path has no $, *, ?, [ or control character")
        if not 1 <= port <= 65535:
            raise LabError(f"--port must be from 1 to 65535, not {port}")
        if len(datapaths) > _MAX_HOSTS:
            raise LabError(f"a lab has at most {_MAX_HOSTS} hosts")
        for name, datapath in datapaths.items():
            if not re.fullmatch(r"[A-Za-z0-9][\w.-]{0,62}", name, re.ASCII):
                raise LabError(f"{name!r} cannot name a host; use letters, digits, '-' and '.'")
            if name in (CONTROLLER, OUTSIDE):
                raise LabError(f"the lab has a machine {name!r} of its own; choose another name")
            if datapath not in (*DATAPATHS, OVN):
                raise LabError(
                    f"write --host {name}=linuxbridge or --host {name}=openvswitch, "
                    f"or --host {name}=ovn"
                )
        if OVN in datapaths.values() and set(datapaths.values()) != {OVN}:
            raise LabError(
                "OVN's hosts and the agents' hosts cannot share tunnels or routers; "
                "give ovn to every --host or to none, or run two labs"
            )
        # It would split the path of a database's socket.
        if OVN in datapaths.values() and "," in str(directory):
            raise LabError("for OVN, choose a --dir whose path has no comma")
        hosts = (Host(name, kind, n) for n, (name, kind) in enumerate(datapaths.items(), 1))
        lab = cls(directory, port, tuple(hosts), tuple(network_hosts))
        for name in network_hosts:
            lab.host(name)
        return lab

    @classmethod
    def load(cls, directory: Path) -> "Lab":
        try:
            saved = json.loads(Site(directory).description.read_text())
            return cls.plan(
                directory, saved["port"], saved["hosts"], saved.get("network_hosts", ())
            )
        except (OSError, ValueError, KeyError, TypeError):
            raise LabError(f"there is no lab in {directory}; start one with `ml2 lab up`") from None

    def save(self) -> None:
        hosts = {host.name: host.datapath for host in self.hosts}
        saved = {"port": self.port, "hosts": hosts, "network_hosts": self.chosen}
        self.description.write_text(json.dumps(saved))

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self.port}"

    @property
    def has_ovn(self) -> bool:
        return self.hosts[0].datapath == OVN

    @property
    def network_hosts(self) -> tuple[Host, ...]:
        """Where DHCP servers and routers run, or with OVN, the routers' gateways."""
        if self.chosen:
            return tuple(host for host in self.hosts if host.name in self.chosen)
        if self.has_ovn:
            return self.hosts
        # Open vSwitch carries every type of network.
        return (next((host for host in self.hosts if host.has_openvswitch), self.hosts[0]),)

    def host(self, name: str) -> Host:
        for host in self.hosts:
            if host.name == name:
                return host
        names = ", ".join(host.name for host in self.hosts)
        raise LabError(f"the lab has no host {name!r}; it has {names}")
