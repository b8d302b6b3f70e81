"""Clouds to draw. Their agents are fakes, which report what a test tells them to.

`python -m tests.topology.clouds small docs/how-to/topology.svg` makes the manual's picture.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

from ml2core.api import RequestContext, constants
from ml2core.testing import Cloud

INI = """
[DEFAULT]
service_plugins = router
agent_down_time = 3600
[ml2]
mechanism_drivers = openvswitch
project_network_types = vxlan
[ml2_type_vxlan]
vni_ranges = 100:999
[quotas]
quota_port = -1
quota_network = -1
quota_subnet = -1
quota_router = -1
"""


def command(folder, *arguments):
    """The arguments of an `ml2 topology` on the database of the cloud in this folder."""
    ini = Path(folder, "ml2.ini")
    ini.write_text(f"[DEFAULT]\nstate_path = {folder}\n{INI}")
    return ["topology", f"--config-file={ini}", *map(str, arguments)]


def external(cloud):
    flat = {"provider:network_type": "flat", "provider:physical_network": "physnet1"}
    public = cloud.network(flat | {"router:external": True}, name="public")
    cloud.subnet(public, "203.0.113.0/24", enable_dhcp=False)
    return public


def routed(cloud, public, project, networks):
    """A router, and its networks from a dict of names and CIDRs."""
    gateway = {"network_id": public["id"]}
    router = cloud.create("router", name=project, project_id=project, external_gateway_info=gateway)
    made = [cloud.network(name=name, project_id=project) for name in networks]
    for network, cidr in zip(made, networks.values(), strict=True):
        subnet = cloud.subnet(network, cidr, project_id=project, enable_dhcp=False)
        cloud.call(
            "PUT", f"routers/{router['id']}/add_router_interface", {"subnet_id": subnet["id"]}
        )
    return made


def vms(cloud, network, hosts):
    """Ports from a dict of names and hosts."""
    common = {"network_id": network["id"], "project_id": network["project_id"]}
    ports = [
        common | {"name": name, "binding:host_id": host, "device_owner": "compute:nova"}
        for name, host in hosts.items()
    ]
    return cloud.call("POST", "ports", {"ports": ports})


def wire(cloud, agents):
    """These agents, by host, report their ports up."""
    for port in cloud.search("port", "binding:host_id=net-1"):
        agents["net-1"].port_up(port)
    for host in agents:
        ids = [port["id"] for port in cloud.search("port", f"binding:host_id={host}&fields=id")]
        cloud.core.complete_ports(RequestContext(), ids, constants.L2_AGENT_ENTITY)


def small(cloud):
    agents = {host: cloud.agent(host) for host in ("net-1", "compute-1", "compute-2", "compute-3")}
    cloud.agent("net-1", constants.AGENT_TYPE_L3)
    public = external(cloud)
    web, data = routed(cloud, public, "shop", {"web": "10.0.1.0/24", "data": "10.0.2.0/24"})
    (build,) = routed(cloud, public, "ci", {"build": "10.8.0.0/22"})
    first, *_ = vms(cloud, web, {f"web-{n}": f"compute-{n}" for n in (1, 2, 3)})
    vms(cloud, data, {"db-1": "compute-1", "db-2": "compute-2", "cache": "compute-9"})
    vms(cloud, build, {f"runner-{n}": f"compute-{1 + n % 2 + (n % 20 == 1)}" for n in range(60)})
    floating = {"floating_network_id": public["id"], "port_id": first["id"], "project_id": "shop"}
    cloud.create("floatingip", floating)
    agents.pop("compute-3").die()
    wire(cloud, agents)


def large(cloud):
    """2,000 VMs of 10 projects, on 20 networks and 40 hosts."""
    hosts = [f"compute-{n:02}" for n in range(40)]
    agents = {host: cloud.agent(host) for host in ("net-1", *hosts)}
    cloud.agent("net-1", constants.AGENT_TYPE_L3)
    public = external(cloud)
    for p in range(10):
        cidrs = {f"team{p}-front": f"10.{p}.0.0/24", f"team{p}-back": f"10.{p}.1.0/24"}
        for network in routed(cloud, public, f"team{p}", cidrs):
            placed = {f"{network['name']}-{n}": hosts[(4 * p + n % 12) % 40] for n in range(100)}
            vms(cloud, network, placed)
    agents.pop("compute-07").die()
    wire(cloud, agents)


if __name__ == "__main__":
    size, *outputs = sys.argv[1:]
    with tempfile.TemporaryDirectory() as folder, Cloud(folder, INI) as cloud:
        {"small": small, "large": large}[size](cloud)
        for output in outputs:
            ml2 = Path(sys.executable).with_name("ml2")
            subprocess.run([ml2, *command(folder, "-o", output)], check=True)
