"""Two networks with a VM each, behind a router that has its gateway on `public`."""

import sys

from tests.processes import eventually

OUTSIDE, OUTSIDE6 = "203.0.113.1", "2001:db8:113::1"

_PROBE = """
import socket, sys
try:
    socket.create_connection(sys.argv[1:], 0.7)
    print("open")
except TimeoutError:
    print("silent")
except OSError as error:
    print("refused" if isinstance(error, ConnectionRefusedError) else "silent")
"""


def probe(machine, address, port):
    """What becomes of a new TCP connection: "open", "refused" or "silent"."""
    return machine.run(sys.executable, "-Sc", _PROBE, address, port).strip()


class Routed:
    def __init__(self, cloud, dhcp=False):
        self.cloud, self.outside, self._dhcp = cloud, cloud.machine("outside"), dhcp
        [self.public] = cloud.api.find("networks", name="public")
        networks = [cloud.create("networks", port_security_enabled=False) for _ in "ab"]
        self.router = self.new_router()
        self.interfaces = [self._join(network, n) for n, network in enumerate(networks, 1)]
        self.a, self.b = cloud.vm(networks[0], "lb2"), cloud.vm(networks[1], "ovs2")
        self.namespace = f"qrouter-{self.router['id']}"
        for address in (self.b.address, self.b.address6, OUTSIDE):
            eventually(lambda address=address: self.a.pings(address))

    def new_router(self):
        return self.cloud.create("routers", external_gateway_info={"network_id": self.public["id"]})

    def attach(self, router, **named):
        path = f"routers/{router['id']}"
        self.cloud.api.request("PUT", f"{path}/add_router_interface", named)
        self.cloud.cleanup.callback(
            self.cloud.api.request, "PUT", f"{path}/remove_router_interface", named
        )

    def floating_ip(self, vm):
        attributes = {"floating_network_id": self.public["id"], "port_id": vm.port["id"]}
        return self.cloud.create("floatingips", **attributes)

    def inside(self, *words, host="ovs1", **options):
        """Run a program in the router's namespace."""
        return self.cloud.machine(host).run(
            "ip", "netns", "exec", self.namespace, *words, **options
        )

    def _join(self, network, number):
        """Returns the id of the router's port, which has both IP versions."""
        ips = []
        for version, cidr in ((4, f"10.0.{number}.0/24"), (6, f"fd00:{number}::/64")):
            gateway = cidr.split("/")[0].removesuffix("0") + "1"
            body = {"network_id": network["id"], "ip_version": version, "cidr": cidr}
            body |= {"enable_dhcp": self._dhcp and version == 4, "gateway_ip": gateway}
            self.cloud.api.request("POST", "subnets", {"subnet": body})
            ips.append({"ip_address": gateway})
        port = self.cloud.create("ports", network_id=network["id"], fixed_ips=ips)
        self.attach(self.router, port_id=port["id"])
        return port["id"]


class Firewall:
    """A group on some of the router's interfaces, which lets anything out of their subnets."""

    def __init__(self, cloud, ports, *ingress):
        self.cloud = cloud
        self.rules = [self.rule(**each) for each in ingress]
        self.policy = self._policy(self.rules)
        anything = self._policy([self.rule(ip_version=version) for version in (4, 6)])
        self.group = cloud.create(
            "fwaas/firewall_groups",
            ports=ports,
            ingress_firewall_policy_id=self.policy["id"],
            egress_firewall_policy_id=anything["id"],
        )
        cloud.cleanup.callback(self.change, ports=[])
        self.wait()

    def rule(self, **attributes):
        return self.cloud.create("fwaas/firewall_rules", **{"action": "allow", **attributes})["id"]

    def order(self, *rule_ids):
        self.cloud.update("fwaas/firewall_policies", self.policy["id"], firewall_rules=rule_ids)

    def change(self, **changes):
        self.cloud.update("fwaas/firewall_groups", self.group["id"], **changes)

    def status(self):
        return self.cloud.api.request("GET", f"fwaas/firewall_groups/{self.group['id']}")["status"]

    def wait(self, status="ACTIVE"):
        eventually(lambda: self.status() == status)

    def _policy(self, rule_ids):
        return self.cloud.create("fwaas/firewall_policies", firewall_rules=rule_ids)


def tcp(port, action="allow", **more):
    return {"protocol": "tcp", "destination_port": str(port), "action": action, **more}
