"""What a lab has, as data and as a drawing."""

import contextlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from rich.text import Text
from rich.tree import Tree

from . import services, vms
from .client import Client, Unreachable
from .layout import CONTROLLER, Host, Lab
from .processes import Daemon


def gather(lab: Lab) -> dict[str, Any]:
    """`networks` and `ports` are None while the server does not answer."""

    client = Client(lab, timeout=10)
    ports = networks = heard = None
    with contextlib.suppress(Unreachable):
        ports, networks, heard = map(client.find, ("ports", "networks", "agents"))
    daemons = [Daemon(lab, CONTROLLER, name) for name in ("rabbitmq", "server")]
    states = {daemon.name: daemon.state for daemon in daemons}
    if heard is None and states["server"] == "up":
        states["server"] = "silent"
    status: dict[str, Any] = {
        "url": lab.url,
        "directory": str(lab.directory),
        "processes": {daemon.name: daemon.pid for daemon in daemons},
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
    agents = [agent for agent in services.agents(lab) if agent.host == host]
    switch = ("ovsdb-server", "ovs-vswitchd") if host.datapath == "openvswitch" else ()
    names = [*(agent.name for agent in agents), *switch, "init"]
    states = {name: Daemon(lab, host.name, name).state for name in names}
    alive = {
        each["agent_type"] for each in heard or () if each["host"] == host.name and each["alive"]
    }
    for agent in agents:
        if heard is not None and states[agent.name] == "up" and agent.agent_type not in alive:
            states[agent.name] = "silent"
    return {
        "name": host.name,
        "datapath": host.datapath,
        "address": host.tunnel_address,
        "namespace": lab.namespace(host.name),
        "processes": {agent.name: Daemon(lab, host.name, agent.name).pid for agent in agents},
        "states": states,
        "healthy": set(states.values()) == {"up"},
    }


def draw(status: Mapping[str, Any], printable: Callable[[object], str]) -> Tree:
    """Hosts, the networks on each, and their ports. `printable` tames users' names."""
    tree = Tree(Text.assemble(("lab", "bold"), f"  {status['url']}", _processes(status)))
    branches = {
        host["name"]: tree.add(
            Text.assemble(
                (host["name"], "bold"), f"  {host['datapath']}  {host['address']}", _processes(host)
            )
        )
        for host in status["hosts"]
    }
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


def _processes(machine: Mapping[str, Any]) -> Text:
    """The host's own daemons, as against ml2core's, are named only when something is wrong."""
    return Text.assemble(
        *(
            (f"  {name} {state}", "green" if state == "up" else "red")
            for name, state in machine["states"].items()
            if state != "up" or name in machine["processes"]
        )
    )
