"""What a lab has, as data and as a drawing."""

import contextlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from rich.text import Text
from rich.tree import Tree

from . import cables, daemons, services, vms
from .client import Client, Unreachable
from .layout import CONTROLLER, NETWORKS, OVN, Host, Lab
from .processes import Daemon


def gather(lab: Lab) -> dict[str, Any]:
    """`networks` and `ports` are None while the server does not answer."""

    client = Client(lab, timeout=10)
    ports = networks = heard = None
    with contextlib.suppress(Unreachable):
        ports, networks, heard = map(client.find, ("ports", "networks", "agents"))
    central = [Daemon(lab, CONTROLLER, name) for name in daemons.of(lab, CONTROLLER)]
    states = {daemon.name: daemon.state for daemon in central}
    if heard is None and states["server"] == "up":
        states["server"] = "silent"
    status: dict[str, Any] = {
        "url": lab.url,
        "directory": str(lab.directory),
        "processes": {daemon.name: daemon.pid for daemon in central},
        "states": states,
        "hosts": [_host(lab, host, heard) for host in lab.hosts],
        "networks": None,
        "ports": None,
    }
    if ports is None or networks is None:
        return status
    plugged = vms.plugged(lab)
    status["networks"] = [
        {
            "id": network["id"],
            "name": network["name"],
            "type": network.get("provider:network_type", "several segments"),
            "segmentation_id": network.get("provider:segmentation_id"),
            "mtu": network["mtu"],
        }
        for network in networks
    ]
    status["ports"] = [
        {
            **{key: port[key] for key in ("id", "name", "network_id", "device_owner", "status")},
            "host": port["binding:host_id"],
            "addresses": [fixed["ip_address"] for fixed in port["fixed_ips"]],
            "namespace": (
                lab.namespace(vms.machine_name(port["id"])) if port["id"] in plugged else None
            ),
        }
        for port in ports
    ]
    return status


def _host(lab: Lab, host: Host, heard: Sequence[Mapping[str, Any]] | None) -> dict[str, Any]:
    """`heard` has the server's agents. One that runs is "silent" if the server calls it dead."""
    agents = services.agent_types(lab, host)
    names = [*daemons.of(lab, host.name), "init"]
    states = {name: Daemon(lab, host.name, name).state for name in names}
    cut = cables.cut_from(lab, host)
    alive = {
        each["agent_type"] for each in heard or () if each["host"] == host.name and each["alive"]
    }
    for name, agent_type in agents.items():
        if heard is not None and states[name] == "up" and agent_type not in alive:
            states[name] = "silent"
    return {
        "name": host.name,
        "datapath": host.datapath,
        "address": host.tunnel_address,
        "namespace": lab.namespace(host.name),
        "processes": {name: Daemon(lab, host.name, name).pid for name in agents},
        "states": states,
        "network_host": host in lab.network_hosts,
        "cut": cut,
        "healthy": set(states.values()) == {"up"} and not cut,
    }


def draw(status: Mapping[str, Any], printable: Callable[[object], str]) -> Tree:
    """Hosts, the networks on each, and their ports. `printable` tames users' names."""
    tree = Tree(Text.assemble(("lab", "bold"), f"  {status['url']}", _processes(status)))
    branches = {host["name"]: tree.add(_host_label(host)) for host in status["hosts"]}
    if status["ports"] is None:
        tree.add(Text("The server does not answer, so networks and ports are unknown.", "red"))
        return tree
    ailing = {host["name"] for host in status["hosts"] if not host["healthy"]}
    elsewhere = Tree(Text("on no host", "dim"))
    for network in status["networks"]:
        ports = [port for port in status["ports"] if port["network_id"] == network["id"]]
        segment = f"{network['type']} {network['segmentation_id'] or ''}".strip()
        name = printable(network["name"] or network["id"])
        label = Text.assemble((name, "cyan"), f"  {segment}  MTU {network['mtu']}")
        twigs: dict[Tree, Tree] = {} if ports else {elsewhere: elsewhere.add(label)}
        for port in ports:
            branch = branches.get(port["host"], elsewhere)
            if branch not in twigs:
                twigs[branch] = branch.add(label)
            name = printable(port["name"] or port["device_owner"] or port["id"])
            state = (port["status"], "green" if port["status"] == "ACTIVE" else "red")
            if port["status"] == "ACTIVE" and port["host"] in ailing:
                state = ("ACTIVE when last reported; its host is not healthy", "yellow")
            twigs[branch].add(Text.assemble("  ".join([name, *port["addresses"], ""]), state))
    if elsewhere.children:
        tree.children.append(elsewhere)
    return tree


def _host_label(host: Mapping[str, Any]) -> Text:
    label = Text.assemble((host["name"], "bold"), f"  {host['datapath']}  {host['address']}")
    if host["datapath"] == OVN and host["network_host"]:
        label.append("  gateway")
    if cut := host["cut"]:
        where = "" if len(cut) == len(NETWORKS) else f" from {', '.join(cut)}"
        label.append(f"  cut off{where}", "red")
    return label + _processes(host)


def _processes(machine: Mapping[str, Any]) -> Text:
    """The host's own daemons, as against ml2core's, are named only when something is wrong."""
    return Text.assemble(
        *(
            (f"  {name} {state}", "green" if state == "up" else "red")
            for name, state in machine["states"].items()
            if state != "up" or name in machine["processes"]
        )
    )
