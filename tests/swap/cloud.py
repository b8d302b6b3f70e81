"""A cloud of two hosts that Neutron has set up. Host a is also the network node."""

import os
import time

from tests.databases import MariaDB
from tests.processes import ML2, ServerProcess, eventually

from .hosts import Fabric, Host, Pinging, Vm
from .neutron import NeutronServer, installation

#: Neutron's L2 agent: openvswitch, or up to release 25 linuxbridge.
L2 = os.environ.get("NEUTRON_L2", "openvswitch")
L2POP = os.environ.get("NEUTRON_L2POP", "true") == "true"
PROJECT = "f" * 32
#: The agents are slow to start, and on a busy machine slow at all else.
PATIENCE = 240

_BUS = "[DEFAULT]\ntransport_url = {url}\n"
#: Of both servers.
_SERVER = f"""
auth_strategy = noauth
service_plugins = router,qos,trunk,port_forwarding
dns_domain = example.org.
agent_down_time = 600
notify_nova_on_port_status_changes = false
notify_nova_on_port_data_changes = false
[ml2]
type_drivers = flat,vxlan
tenant_network_types = vxlan
mechanism_drivers = {L2}{",l2population" * L2POP}
extension_drivers = port_security,qos,dns
[ml2_type_flat]
flat_networks = public
[ml2_type_vxlan]
vni_ranges = 1:1000
"""
_AGENTS = f"""
host = {{host.name}}.example.org
state_path = {{host.folder}}
interface_driver = {L2}
dns_domain = example.org.
enable_metadata_proxy = false
metadata_workers = 0
nova_metadata_host = 127.0.0.1
metadata_proxy_shared_secret = secret
[oslo_concurrency]
lock_path = {{host.folder}}
[agent]
root_helper = env
report_interval = 5
[ovs]
datapath_type = netdev
"""
_OWN = {
    "openvswitch": f"""
[ovs]
local_ip = {{host.address}}
bridge_mappings = public:br-ex
[agent]
tunnel_types = vxlan
l2_population = {L2POP}
arp_responder = {L2POP}
extensions = qos
[securitygroup]
firewall_driver = openvswitch
""",
    "linuxbridge": f"""
[experimental]
linuxbridge = true
[linux_bridge]
physical_interface_mappings = public:eth1
[vxlan]
local_ip = {{host.address}}
l2_population = {L2POP}
[securitygroup]
firewall_driver = iptables
enable_ipset = false
""",
    "l3": "[agent]\nextensions = port_forwarding\n",
}


class SwappedCloud:
    def __init__(self, folder, cleanup, broker):
        self.folder, self._cleanup, self._bus = folder, cleanup, _BUS.format(url=broker.url)
        self._database = cleanup.enter_context(MariaDB())
        settings = self._bus + _SERVER + "[experimental]\nlinuxbridge = true\n"
        #: Neutron's server, and then ours.
        self.api = NeutronServer(folder / "neutron", settings, self._database.url)
        cleanup.callback(self.api.stop)
        self.api.start()
        self.outside = Fabric(folder / "fabric", cleanup)
        self.a, self.b = (
            Host(folder / name, cleanup, self.outside, address, broker.port)
            for name, address in (("a", "192.0.2.1"), ("b", "192.0.2.2"))
        )
        self.agents = [(self.a, each) for each in (L2, "dhcp", "l3", "metadata")] + [(self.b, L2)]
        self._start_agents()
        self._build()

    def swap(self):
        self.api.stop()
        ours = self.new_server("ml2core")
        imported = ours.ml2("db", "import", self._database.url)
        assert imported.returncode == 0, imported.stdout + imported.stderr
        self.api = ours.start()
        self.await_heartbeats()

    def new_server(self, name):
        server = ServerProcess(self.folder / name, self._bus + _SERVER)
        self._cleanup.callback(server.kill)
        return server

    def last_heard(self):
        return {each["id"]: each["heartbeat_timestamp"] for each in self.api.search("agent")}

    def await_heartbeats(self):
        """Each agent reports to the present server."""
        before = self.last_heard()

        def have_reported():
            return len(self.last_heard().items() - before.items()) == len(self.agents)

        patiently(have_reported)

    def create(self, kind, path=None, /, **body):
        return self.api.call("POST", path or f"{kind}s", {kind: {"project_id": PROJECT, **body}})

    def new_network(self, cidr, **body):
        network = self.create("network", **body)
        has_dhcp = "router:external" not in body
        subnet = {"network_id": network["id"], "cidr": cidr, "ip_version": 4}
        return network, self.create("subnet", **subnet, enable_dhcp=has_dhcp)

    def new_rule(self, group, **body):
        body |= {"security_group_id": group["id"], "direction": "ingress"}
        return self.create("security_group_rule", "security-group-rules", **body)

    def new_port(self, host=None, network=None, **body):
        if host:
            body |= {"binding:host_id": f"{host.name}.example.org", "device_owner": "compute:test"}
        body = {"security_groups": [self.group["id"]], **body}
        return self.create("port", network_id=(network or self.network)["id"], **body)

    def boot(self, host, network=None, **body):
        """A VM whose port is ACTIVE, and that has its lease."""
        vm = Vm(host, self.new_port(host, network, **body))
        host.attach(vm.port)
        self.await_status("port", vm.port)
        assert vm.lease() == vm.address
        return vm

    def new_floating_ip(self, **body):
        return self.create("floatingip", floating_network_id=self.public["id"], **body)

    def await_status(self, kind, resource, status="ACTIVE"):
        patiently(lambda: self.api.show(kind, resource)["status"] == status)

    def pinging(self, place, address):
        return Pinging(place, address, self.folder / f"ping-{address}.log")

    def hand_over(self, host):
        """Follow docs/how-to/neutron-agents.md, once Neutron's Open vSwitch agent has stopped."""
        host.run("ovs-vsctl del-br br-tun; ovs-ofctl del-flows br-ex")
        self.start_our_agent(host, ML2)

    def start_our_agent(self, host, ml2):
        host.start("ml2-agent", f"{ml2} agent l2 --config-file={host.folder}/openvswitch.ini")

    def _start_agents(self):
        programs = installation() / "bin"
        for host in (self.a, self.b):
            if L2 == "openvswitch":
                host.start_switch()
            else:
                host.run(f"ip address add {host.address}/24 dev eth0")
        for host, name in self.agents:
            config = host.folder / f"{name}.ini"
            config.write_text(self._bus + (_AGENTS + _OWN.get(name, "")).format(host=host))
            path = f"PATH={programs}:{os.environ['PATH']}"
            host.start(name, f"env {path} neutron-{name}-agent --config-file={config}")
        patiently(lambda: len(self.api.search("agent")) == len(self.agents), 2 * PATIENCE)

    def _build(self):
        flat = {"provider:network_type": "flat", "provider:physical_network": "public"}
        self.public, _ = self.new_network("203.0.113.0/24", **flat, **{"router:external": True})
        self.network, subnet = self.new_network("10.0.0.0/24")
        self.router = self.create("router", external_gateway_info={"network_id": self.public["id"]})
        path = f"routers/{self.router['id']}/add_router_interface"
        self.api.call("PUT", path, {"subnet_id": subnet["id"]})
        self.group = self.create("security_group", "security-groups", name="vms")
        self.icmp = self.new_rule(self.group, protocol="icmp")
        self.near, self.far = self.boot(self.a), self.boot(self.b)
        floating = self.new_floating_ip(port_id=self.far.port["id"])
        self.floating_address = floating["floating_ip_address"]
        patiently(lambda: self.near.reaches(self.far.address))
        patiently(lambda: self.outside.reaches(self.floating_address))


def patiently(condition, seconds=PATIENCE):
    """Like `eventually`, but it leaves the processors to the agents."""
    return eventually(lambda: condition() or time.sleep(1), seconds)
