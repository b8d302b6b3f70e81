"""Stand-in VMs: a namespace whose eth0 is the other end of a port's tap device."""

import contextlib
import json
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from ml2core.api import constants
from ml2core.api.commands import CommandFailed
from ml2core.api.datapath import tap_name

from . import lifecycle, machines, ovn, services
from .client import Client, Unreachable
from .layout import CONTROLLER, OUTSIDE, Host, Lab, LabError
from .processes import Daemon, wait_for

_Resource = Mapping[str, Any]

_SECONDS = 60
# udhcpc's own script would rewrite /etc/resolv.conf, which is the real machine's.
_DHCP_SCRIPT = """#!/bin/sh
[ "$1" = bound ] || exit 0
set -f
env -0 > "$(dirname "$0")/lease"
ip address replace "$ip/$mask" dev "$interface"
set -- $router
[ -n "$staticroutes" ] || [ -z "$1" ] || ip route replace default via "$1" dev "$interface" onlink
set -- $staticroutes
while [ $# -ge 2 ]; do
    if [ "$2" = 0.0.0.0 ]; then ip route replace "$1" dev "$interface"
    else ip route replace "$1" via "$2" dev "$interface" onlink; fi
    shift 2
done
"""


def machine_name(port_id: str) -> str:
    """No host's name can look like this."""
    return f"vm@{port_id}"


def plugged(lab: Lab) -> dict[str, _Resource]:
    """The ports that have a VM, by id, as they were when plugged."""
    ports = (json.loads(path.read_text()) for path in lab.machines.glob("vm@*/port.json"))
    return {port["id"]: port for port in ports}


def plug(lab: Lab, reference: str, host_name: str) -> _Resource:
    """Return the port once it is ACTIVE and the VM has its addresses. An earlier VM is replaced."""
    host, client = lab.host(host_name), Client(lab)
    port = _find_port(client, reference)
    if port["device_owner"].startswith("network:"):
        raise LabError(f"port {reference} belongs to {port['device_owner']}; make another for a VM")
    network = client.request("GET", f"networks/{port['network_id']}")
    for kind, resource in (("port", port), ("network", network)):
        if not resource["admin_state_up"]:
            raise LabError(f"{kind} {resource['name'] or resource['id']} is disabled; enable it")
    _wait_for_agent(client, host)
    unplug(lab, port["id"])
    try:
        port = _bind(client, port, host)
        _boot(lab, port, host, network["mtu"])
        port = _wait_until_active(client, port, host)
        _configure(lab, port, network, client.find("subnets", network_id=network["id"]))
    except BaseException:
        unplug(lab, port["id"])
        raise
    record = lab.folder(machine_name(port["id"])) / "port.new"
    record.write_text(json.dumps(port))
    record.rename(record.with_suffix(".json"))
    return port


def unplug(lab: Lab, port_id: str) -> None:
    machine = machine_name(port_id)
    if (attached := lab.folder(machine) / "chassis").exists():
        ovn.detach(lab, attached.read_text(), port_id)
    if lab.folder(machine).exists():
        # A namespace takes its devices along, but only some time after it is deleted.
        with contextlib.suppress(CommandFailed):
            machines.inside(lab, machine).run("ip", "link", "delete", "dev", "eth0")
    lifecycle.remove_machine(lab, machine)


def find_machine(lab: Lab, reference: str) -> str:
    """The VM of the port with this id or name, or else the lab's own machine of that name."""
    vms = plugged(lab)
    try:
        ports: Sequence[_Resource] = _ports_called(Client(lab, timeout=5), reference)
    except Unreachable:
        ports = [port for port in vms.values() if port["name"] == reference]
    found = [reference] if reference in vms else [p["id"] for p in ports if p["id"] in vms]
    if len(found) > 1:
        raise LabError(f"several ports are called {reference!r}; give an id")
    if found:
        return machine_name(found[0])
    if reference in (CONTROLLER, OUTSIDE, *(host.name for host in lab.hosts)):
        return reference
    if ports:
        raise LabError(f"port {reference!r} is not plugged; make its VM with `ml2 lab plug`")
    raise LabError(f"there is no port or host {reference!r}; see `ml2 lab status`")


def _ports_called(client: Client, reference: str) -> list[dict[str, Any]]:
    if not reference:
        return []
    return client.find("ports", id=reference) or client.find("ports", name=reference)


def _find_port(client: Client, reference: str) -> _Resource:
    ports = _ports_called(client, reference)
    if not ports:
        raise LabError(f"there is no port {reference!r}; make it with `openstack port create`")
    if len(ports) > 1:
        raise LabError(f"several ports are called {reference!r}; give an id")
    return ports[0]


def _wirer(lab: Lab, host: Host) -> Daemon:
    return Daemon(lab, host.name, "ovn-controller" if lab.has_ovn else "l2")


def _wait_for_agent(client: Client, host: Host) -> None:
    """After an outage, the server takes an agent for dead until its next heartbeat."""
    daemon = _wirer(client.lab, host)
    kind = services.agent_types(client.lab, host)[daemon.name]
    wait_for(
        lambda: any(a["alive"] for a in client.find("agents", host=host.name, agent_type=kind)),
        f"{daemon} is dead; see `ml2 lab status` and {daemon.log}",
        _SECONDS,
    )


def _bind(client: Client, port: _Resource, host: Host) -> _Resource:
    path = f"ports/{port['id']}"
    if port["status"] == constants.PORT_STATUS_ACTIVE:
        # Its ACTIVE is that of the VM that has just gone.
        client.request("PUT", path, {"port": {"binding:host_id": ""}})
    changes = {"binding:host_id": host.name, "device_owner": port["device_owner"] or "compute:lab"}
    changes["device_id"] = port["device_id"] or port["id"]
    bound: _Resource = client.request("PUT", path, {"port": changes})
    if bound["binding:vif_type"] == constants.VIF_TYPE_BINDING_FAILED:
        raise LabError(f"the port cannot be bound on {host.name}:\n{_explain(client.lab, port)}")
    return bound


def _explain(lab: Lab, port: _Resource) -> str:
    ini = lab.folder(CONTROLLER) / "server.ini"
    words = (services.ml2(), "explain", port["id"], f"--config-file={ini}")
    return machines.inside(lab, CONTROLLER).run(*words, ok=(0, 1)).rstrip()


def _wait_until_active(client: Client, port: _Resource, host: Host) -> _Resource:
    agent = _wirer(client.lab, host)
    deadline = time.monotonic() + _SECONDS
    while port["status"] != constants.PORT_STATUS_ACTIVE:
        if time.monotonic() > deadline:
            raise LabError(
                f"the port is not ACTIVE after {_SECONDS} s:\n{_explain(client.lab, port)}\n"
                f"{agent.last_words()}"
            )
        time.sleep(0.05)
        port = client.request("GET", f"ports/{port['id']}")
    return port


def _boot(lab: Lab, port: _Resource, host: Host, mtu: int) -> None:
    machine = machine_name(port["id"])
    machines.add(lab, machine)
    machines.wire(lab, machine, "eth0", host.name, tap_name(port["id"]))
    settings = ("address", port["mac_address"], "mtu", mtu, "up")
    machines.inside(lab, machine).run("ip", "link", "set", "dev", "eth0", *settings)
    if lab.has_ovn:
        (lab.folder(machine) / "chassis").write_text(host.name)
        ovn.attach(lab, host.name, port["id"], mtu)


def _configure(lab: Lab, port: _Resource, network: _Resource, subnets: Sequence[_Resource]) -> None:
    """DHCP gives one IPv4 address. The others are set as a VM's config drive would set them."""
    machine = machine_name(port["id"])
    commands = machines.inside(lab, machine)
    by_id = {subnet["id"]: subnet for subnet in subnets}
    addresses = [(fixed["ip_address"], by_id[fixed["subnet_id"]]) for fixed in port["fixed_ips"]]
    host = lab.host(port["binding:host_id"])
    # A local network does not reach another host's DHCP server.
    served = (
        lab.has_ovn or network.get("provider:network_type") != "local" or host in lab.network_hosts
    )
    if served and any(s["enable_dhcp"] and s["ip_version"] == 4 for _, s in addresses):
        script = lab.folder(machine) / "dhcp-script"
        script.write_text(_DHCP_SCRIPT)
        script.chmod(0o755)
        once = ("udhcpc", "-ieth0", "-fqn", "-t5", "-T1", "-Ostaticroutes", "-Omtu", "-s", script)

        def leased() -> bool:
            commands.run(*once, ok=(0, 1))
            return script.with_name("lease").exists()

        dhcp = _wirer(lab, host) if lab.has_ovn else Daemon(lab, lab.network_hosts[0].name, "dhcp")
        wait_for(leased, f"the VM has no DHCP lease; see {dhcp.log}", _SECONDS)
    # A route that the VM already has is refused, and so stays as it is.
    commands.batch("ip", [line for pair in addresses for line in _static_lines(*pair)])


def _static_lines(address: str, subnet: _Resource) -> Iterator[Sequence[object]]:
    prefix = f"{address}/{subnet['cidr'].partition('/')[2]}"
    yield ("address", "replace", prefix, "dev", "eth0", *(["nodad"] if ":" in address else []))
    routes = [(route["destination"], route["nexthop"]) for route in subnet["host_routes"]]
    if subnet["gateway_ip"]:
        routes.append(("default", subnet["gateway_ip"]))
    for destination, gateway in routes:
        yield ("route", "add", destination, "via", gateway, "dev", "eth0", "onlink")
