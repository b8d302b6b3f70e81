"""Bring a lab up, and take it down."""

import contextlib
import fcntl
import importlib.util
import os
import shutil
import signal
import socket
from collections.abc import Callable, Iterator
from ipaddress import ip_interface
from pathlib import Path

from ml2core.api.commands import Commands

from . import machines, ovn, processes, services
from .client import Client, Unreachable
from .layout import OUTSIDE_ADDRESSES, Host, Lab, LabError, Site
from .processes import Daemon, wait_for

#: Debian's packages, each with the programs that the lab or its agents run.
_PACKAGES = {
    "iproute2": ("ip", "bridge", "tc", "ss"),
    "nftables": ("nft",),
    "conntrack": ("conntrack",),
    "ethtool": ("ethtool",),
    "dnsmasq-base": ("dnsmasq",),
    "haproxy": ("haproxy",),
    "udhcpc": ("udhcpc",),
    "iputils-ping": ("ping",),
    "openvswitch-switch": ("ovs-vswitchd", "ovsdb-server", "ovs-vsctl", "ovs-ofctl"),
    "rabbitmq-server": ("rabbitmq-server",),
    "ovn-central": ("ovn-northd", "ovn-nbctl", "ovn-sbctl"),
    "ovn-host": ("ovn-controller",),
}
_NAMESPACES = Path("/run/netns")
_NEEDS_ROOT = "the lab needs root, to make network namespaces; run it with sudo"


def require_root() -> None:
    if os.geteuid() != 0:
        raise LabError(_NEEDS_ROOT)


def up(lab: Lab, report: Callable[[str], None]) -> None:
    """Return once every agent has reported. A lab that fails to start leaves only its logs."""
    _check_machine(lab)
    lab.directory.mkdir(parents=True, exist_ok=True)
    with locked(lab):
        if processes.marked(lab):
            raise LabError(f"a lab is up in {lab.directory}; run `ml2 lab down`, or give --dir")
        if lab.machines.exists() and not lab.description.exists():
            raise LabError(f"{lab.machines} already exists; choose another --dir")
        with services.listen(lab) as listener:
            _remove_namespaces(lab)
            _remove_files(lab)
            lab.save()
            try:
                _start(lab, listener, report)
            except BaseException:
                _halt(lab)
                raise


def down(site: Site) -> bool:
    """Return whether there was anything to remove. It needs none of the lab's files."""
    require_root()
    found = bool(processes.marked(site) or _namespaces(site) or site.description.exists())
    with locked(site) if site.directory.is_dir() else contextlib.nullcontext():
        _halt(site)
        _remove_files(site)
    return found


def remove_machine(site: Site, machine: str) -> None:
    namespace = site.namespace(machine)
    if namespace in _namespaces(site):
        _kill(lambda: _residents([namespace]))
        Commands().run("ip", "netns", "delete", namespace)
    shutil.rmtree(site.folder(machine), ignore_errors=True)


def _check_machine(lab: Lab) -> None:
    unused = {"ovn-central", "ovn-host"}
    if lab.has_ovn:
        unused = {"nftables", "conntrack", "dnsmasq-base", "rabbitmq-server"}
    if not any(host.has_openvswitch for host in lab.hosts):
        unused.add("openvswitch-switch")
    packages = {name: tools for name, tools in _PACKAGES.items() if name not in unused}
    problems = [] if os.geteuid() == 0 else [_NEEDS_ROOT]
    if missing := [name for name, tools in packages.items() if not all(map(shutil.which, tools))]:
        problems.append(
            "programs are missing from PATH, which must hold /usr/sbin; install them with "
            f"`apt-get install {' '.join(missing)}`"
        )
    if lab.has_ovn and not importlib.util.find_spec("ovs"):
        problems.append("OVN needs an extra; install it with `pip install 'ml2core[ovn]'`")
    if problems:
        raise LabError("; and ".join(problems))


def _start(lab: Lab, listener: socket.socket, report: Callable[[str], None]) -> None:
    report(f"Starting {'OVN' if lab.has_ovn else 'RabbitMQ'} and the hosts")
    machines.build_controller(lab)
    broker = None if lab.has_ovn else services.start_broker(lab)
    machines.build_outside(lab)
    for host in lab.hosts:
        machines.build_host(lab, host)
    for host in lab.hosts:
        machines.introduce(lab, host)
    if broker:
        broker.wait_for(lambda: services.broker_listens(lab))
    else:
        ovn.start(lab)

    report("Starting the server and the agents")
    server = services.start_server(lab, listener)
    for host in services.metadata_hosts(lab):
        services.start_nova(lab, host)
    for agent in services.agents(lab):
        services.start_agent(lab, agent)
    for host in lab.hosts:
        for name, agent_type in services.agent_types(lab, host).items():
            _wait_until_listed(lab, server, host, name, agent_type)
    _add_external_network(Client(lab))


def _add_external_network(client: Client) -> None:
    """Its gateway is the outside host."""
    provider = {"provider:network_type": "flat", "provider:physical_network": "public"}
    body = {"network": {"name": "public", "router:external": True, **provider}}
    network = client.request("POST", "networks", body)
    for outside in map(ip_interface, OUTSIDE_ADDRESSES):
        subnet = {
            "name": f"public-ipv{outside.version}",
            "network_id": network["id"],
            "ip_version": outside.version,
            "cidr": str(outside.network),
            "gateway_ip": str(outside.ip),
            "enable_dhcp": False,
        }
        client.request("POST", "subnets", {"subnet": subnet})


def _wait_until_listed(lab: Lab, server: Daemon, host: Host, name: str, agent_type: str) -> None:
    def reported() -> bool:
        server.check()
        with contextlib.suppress(Unreachable):
            client = Client(lab, timeout=2)
            return bool(client.find("agents", host=host.name, agent_type=agent_type))
        return False

    Daemon(lab, host.name, name).wait_for(reported)


@contextlib.contextmanager
def locked(site: Site) -> Iterator[None]:
    descriptor = os.open(site.directory, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


def _halt(site: Site) -> None:
    """Every device is in a namespace, and goes with it."""
    _kill(lambda: processes.marked(site) | _residents(_namespaces(site)))
    _remove_namespaces(site)


def _kill(find: Callable[[], set[int]]) -> None:
    """Nothing in a lab is worth a graceful end. Look again, as a process may have just forked."""
    killed: set[int] = set()

    def gone() -> bool:
        pids = find() - {os.getpid()}
        processes.send(pids, signal.SIGKILL)
        killed.update(pids)
        return not pids and not any(map(processes.birth, killed))

    wait_for(gone, "some of the lab's processes have not ended")


def _namespaces(site: Site) -> list[str]:
    return [path.name for path in _NAMESPACES.glob(site.namespace("*"))]


def _residents(namespaces: list[str]) -> set[int]:
    listings = (Commands().run("ip", "netns", "pids", name) for name in namespaces)
    return {int(pid) for listing in listings for pid in listing.split()}


def _remove_namespaces(site: Site) -> None:
    for name in _namespaces(site):
        Commands().run("ip", "netns", "delete", name)


def _remove_files(site: Site) -> None:
    if site.description.exists():
        shutil.rmtree(site.machines, ignore_errors=True)
        site.description.unlink()
