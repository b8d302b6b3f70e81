"""What a lab has, as data and as a drawing."""

from collections.abc import Callable, Mapping
from typing import Any

from rich.text import Text
from rich.tree import Tree

from . import services, vms
from .client import Client, Unreachable
from .layout import CONTROLLER, Lab
from .processes import Daemon


def gather(lab: Lab) -> dict[str, Any]:
    """`networks` and `ports` are None while the server does not answer."""

    def running(machine: str, *names: str) -> dict[str, int | None]:
        return {name: Daemon(lab, machine, name).pid for name in names}

    agents = list(services.agents(lab))
    status: dict[str, Any] = {
        "url": lab.url,
        "directory": str(lab.directory),
        "processes": running(CONTROLLER, "rabbitmq", "server"),
        "hosts": [
            {
                "name": host.name,
                "datapath": host.datapath,
                "address": host.tunnel_address,
                "namespace": lab.namespace(host.name),
                "processes": running(host.name, *(a.name for a in agents if a.host == host)),
            }
            for host in lab.hosts
        ],
        "networks": None,
        "ports": None,
    }
    client = Client(lab, timeout=10)
    try:
        ports, networks = client.find("ports"), client.find("networks")
    except Unreachable:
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
            twigs[branch].add(Text.assemble("  ".join([name, *port["addresses"], ""]), state))
    if elsewhere.children:
        tree.children.append(elsewhere)
    return tree


def _processes(machine: Mapping[str, Any]) -> Text:
    return Text.assemble(
        *(
            (f"  {name} up", "green") if pid else (f"  {name} stopped", "red")
            for name, pid in machine["processes"].items()
        )
    )
