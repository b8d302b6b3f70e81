"""Time 200 ports from create to ACTIVE, on ml2core and on Neutron, each with its own agents.

    python -m benchmarks.activation [--ports 200] [--alone]

Run it as root. Both get the same settings, requests and hosts: two, with Open vSwitch in user
space. Neutron is installed as for tests/swap, unless NEUTRON_VENV names a virtual environment.
"""

import argparse
import contextlib
import os
import tempfile
import time
import uuid
from pathlib import Path

from tests.databases import MariaDB
from tests.processes import ML2, ServerProcess
from tests.rabbitmq import Broker
from tests.swap.cloud import patiently
from tests.swap.hosts import Fabric, Host, tap_of
from tests.swap.neutron import NeutronServer, installation

from .measuring import TimingClient

SERVER = """
[DEFAULT]
transport_url = {url}
auth_strategy = noauth
api_workers = 1
service_plugins = router
notify_nova_on_port_status_changes = false
notify_nova_on_port_data_changes = false
[ml2]
type_drivers = vxlan
tenant_network_types = vxlan
mechanism_drivers = openvswitch,l2population
extension_drivers = port_security
[ml2_type_vxlan]
vni_ranges = 1:1000
"""
AGENT = """
[DEFAULT]
transport_url = {url}
host = {host.name}
state_path = {host.folder}
[oslo_concurrency]
lock_path = {host.folder}
[agent]
root_helper = env
tunnel_types = vxlan
l2_population = true
arp_responder = true
[ovs]
datapath_type = netdev
local_ip = {host.address}
[securitygroup]
firewall_driver = openvswitch
"""


def start_ml2core(folder, cleanup, settings, database):
    """Returns the API's address, and the command of an agent."""
    server = ServerProcess(folder, f"{settings}[database]\nconnection = {database}")
    server.ml2("db", "upgrade").check_returncode()
    return cleanup.enter_context(server).url, f"{ML2} agent l2"


def start_neutron(folder, cleanup, settings, database):
    server = NeutronServer(folder, settings, database)
    cleanup.callback(server.stop)
    server.start()
    path = f"{installation()}/bin:{os.environ['PATH']}"
    return server.url, f"env PATH={path} neutron-openvswitch-agent"


def start_hosts(folder, cleanup, broker, agent):
    fabric = Fabric(folder / "fabric", cleanup)
    hosts = [Host(folder / f"h{n}", cleanup, fabric, f"192.0.2.{n}", broker.port) for n in (1, 2)]
    for host in hosts:
        host.start_switch()
        (host.folder / "agent.ini").write_text(AGENT.format(url=broker.url, host=host))
        host.start("agent", f"{agent} --config-file={host.folder}/agent.ini")
    return hosts


def plug(host, ports):
    """Make the taps and add them to the bridge, as Nova does, but all at once."""
    links, additions = [], []
    for port in ports:
        tap, mac = tap_of(port), port["mac_address"]
        links.append(f"link add {tap} up type veth peer name vm{tap[3:]} address {mac}\n")
        ids = f"iface-id={port['id']}", f"attached-mac='\"{mac}\"'", "iface-status=active"
        settings = " ".join(f"external_ids:{each}" for each in ids)
        additions.append(f"-- add-port br-int {tap} -- set interface {tap} {settings}")
    (host.folder / "links").write_text("".join(links))
    (host.folder / "ports").write_text(f"ovs-vsctl --no-wait {' '.join(additions)}")
    host.run(f"ip -batch {host.folder}/links; sh {host.folder}/ports")


def bring_up(api, hosts, count):
    """Returns the ports, and the seconds until all existed and until all were ACTIVE."""
    owner = {"project_id": uuid.uuid4().hex}
    # Far above what is used, but the servers must count.
    limits = dict.fromkeys(("network", "subnet", "port"), 1_000_000)
    api.call("PUT", f"quotas/{owner['project_id']}", {"quota": limits})
    network = api.network(owner)
    api.subnet(network, "10.0.0.0/16", enable_dhcp=False, **owner)
    mine = f"network_id={network['id']}&fields=id"

    started = time.monotonic()
    ports = [api.port(network, owner, host=hosts[n % 2].name) for n in range(count)]
    created = time.monotonic() - started
    for number, host in enumerate(hosts):
        plug(host, ports[number::2])
    while api.search("port", f"{mine}&status=DOWN&status=BUILD&limit=1"):
        waited = time.monotonic() - started
        assert waited < 1800, "the ports did not become ACTIVE"
        # Asking takes the server's time, so the slower one is asked less often.
        time.sleep(waited / 100)
    active = time.monotonic() - started
    assert len(api.search("port", f"{mine}&status=ACTIVE")) == count
    return ports, created, active


def check_traffic(hosts, ports):
    """Give one port of each host a VM, and ping through the tunnel and the default group."""
    addresses = [port["fixed_ips"][0]["ip_address"] for port in ports]
    for host, port, address in zip(hosts, ports, addresses, strict=True):
        device = f"vm{tap_of(port)[3:]}"
        host.run(f"ip netns add vm; ip link set {device} netns vm")
        host.run(f"ip -n vm address add {address}/16 dev {device}; ip -n vm link set {device} up")
    patiently(lambda: hosts[0].succeeds(f"ip netns exec vm ping -c 1 -W 2 {addresses[1]}"))


def measure(start_server, database, broker, count):
    database.wipe()
    with contextlib.ExitStack() as cleanup:
        folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory()))
        settings = SERVER.format(url=broker.url)
        url, agent = start_server(folder / "server", cleanup, settings, database.url)
        api, hosts = TimingClient(url), start_hosts(folder, cleanup, broker, agent)
        patiently(lambda: len(api.search("agent")) == len(hosts))
        # So that no import and no first connection is timed.
        bring_up(api, hosts, 2)
        ports, created, active = bring_up(api, hosts, count)
        check_traffic(hosts, ports[:2])
    name = start_server.__name__.removeprefix("start_")
    print(f"{name:8} {created:9.2f} {active - created:12.2f} {active:8.2f}", flush=True)
    return active


def main(arguments=None):
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--ports", type=int, default=200)
    parser.add_argument("--alone", action="store_true", help="leave Neutron out")
    args = parser.parse_args(arguments)
    with contextlib.ExitStack() as cleanup:
        folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory()))
        (broker := cleanup.enter_context(contextlib.closing(Broker(folder)))).start()
        database = cleanup.enter_context(MariaDB(durable=True))
        print("seconds    creating  then ACTIVE   in all")
        before = measure(start_ml2core, database, broker, args.ports)
        if not args.alone:
            theirs = measure(start_neutron, database, broker, args.ports)
            # Before and after, since the machine's speed drifts.
            after = measure(start_ml2core, database, broker, args.ports)
            print(f"Neutron over the slower run of ml2core: {theirs / max(before, after):.1f}x")


if __name__ == "__main__":
    main()
