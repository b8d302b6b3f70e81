"""The lab's OVN hosts without its server, and a varied cloud for Neutron to build on them."""

import contextlib
from types import SimpleNamespace

from ml2core.lab import lifecycle, machines, ovn, vms
from ml2core.lab.layout import Lab
from tests.lab.harness import Vm
from tests.processes import free_port

PROJECT = "b" * 32
OUTSIDE = "203.0.113.1"


@contextlib.contextmanager
def hosts(folder):
    """Whichever server listens on the lab's port is the lab's. Both hosts are gateways."""
    lab = Lab.plan(folder, free_port(), {"a": "ovn", "b": "ovn"})
    lab.save()
    try:
        machines.build_controller(lab)
        machines.build_outside(lab)
        for step in (machines.build_host, machines.introduce):
            for host in lab.hosts:
                step(lab, host)
        ovn.start(lab)
        yield lab
    finally:
        lifecycle.down(lab)


class Builder:
    """`made` has each resource by its name. `cloud` is the lab's harness."""

    def __init__(self, cloud):
        self._cloud, self._api, self.made = cloud, cloud.api, SimpleNamespace()

    def build(self):
        for step in (self._networks, self._groups, self._ports, self._routers, self._qos):
            step()
        return self.made

    def _post(self, path, label=None, **fields):
        kind = path.rpartition("/")[2].replace("-", "_").replace("cies", "cys")[:-1]
        owner = {} if path.startswith("qos/policies/") else {"project_id": PROJECT}
        resource = self._api.request("POST", path, {kind: owner | fields})
        if name := label or fields.get("name"):
            setattr(self.made, name, resource)
        return resource["id"]

    def _network(self, name, cidr, subnet=(), **fields):
        own = {"network_id": self._post("networks", name=name, **fields), "cidr": cidr}
        self._post("subnets", name=f"{name}4", ip_version=4, **own, **dict(subnet))

    def _port(self, name, network, **fields):
        return self._post("ports", name=name, network_id=network["id"], **fields)

    def _plug(self, name, host):
        port = vms.plug(self._cloud.lab, name, host)
        setattr(self.made, name, Vm(self._cloud, vms.machine_name(port["id"]), port))

    def _networks(self):
        flat = {"provider:network_type": "flat", "provider:physical_network": "public"}
        vlan = {"provider:network_type": "vlan", "provider:physical_network": "physnet1"}
        routes = [{"destination": "10.200.0.0/16", "nexthop": "10.1.0.254"}]
        static = {"enable_dhcp": False}
        self._network("public", "203.0.113.0/24", static, **flat, **{"router:external": True})
        self._network("web", "10.1.0.0/24", {"host_routes": routes}, dns_domain="web.example.")
        self._network("db", "10.2.0.0/24", {"dns_nameservers": ["10.2.0.53", "10.2.0.5"]})
        self._network("vlan", "10.3.0.0/24", {"gateway_ip": None}, **vlan)
        for number, mode in enumerate(("slaac", "dhcpv6-stateful"), 1):
            modes = {"ipv6_ra_mode": mode, "ipv6_address_mode": mode, "ip_version": 6}
            own = {"network_id": self.made.web["id"], "cidr": f"2001:db8:{number}::/64"}
            self._post("subnets", name=mode.rpartition("-")[2], **own, **modes)

    def _groups(self):
        office = self._post("address-groups", name="office", addresses=[f"{OUTSIDE}/32"])
        front = self._post("security-groups", name="front")
        stateless = self._post("security-groups", name="stateless", stateful=False)
        echo = {"protocol": "tcp", "port_range_min": 7000, "port_range_max": 7000}
        for group, rule in (
            (front, {"protocol": "icmp"}),
            (front, {"remote_group_id": front, **echo}),
            (front, {"remote_address_group_id": office, **echo}),
            (front, {"protocol": "udp", "port_range_min": 50, "port_range_max": 60}),
            (front, {"protocol": "112", "remote_ip_prefix": "10.5.5.5/8"}),
            (front, {"protocol": "icmpv6", "ethertype": "IPv6", "port_range_min": 128}),
            (stateless, {"protocol": "tcp"}),
        ):
            self._post("security-group-rules", security_group_id=group, direction="ingress", **rule)

    def _ports(self):
        it = self.made
        front = {"security_groups": [it.front["id"]]}
        pairs = [
            {"ip_address": "10.1.0.200"},
            {"ip_address": "10.9.0.0/28"},
            {"ip_address": "10.1.0.201", "mac_address": "00:00:5e:00:01:07"},
        ]
        boot = [{"opt_name": "bootfile-name", "opt_value": "pxelinux.0"}]
        self._port("vip", it.web, fixed_ips=[{"ip_address": "10.1.0.200"}])
        self._port("one", it.web, dns_name="one", allowed_address_pairs=pairs, **front)
        self._port("two", it.web, extra_dhcp_opts=boot, **front)
        self._port("three", it.db, **front)
        self._port("four", it.db, **front)
        self._port("open", it.vlan, port_security_enabled=False)
        self._port("off", it.db, admin_state_up=False, security_groups=[it.stateless["id"]])
        self._port("sriov", it.vlan, **{"binding:vnic_type": "direct"})
        tagged = {"segmentation_type": "vlan", "segmentation_id": 42}
        children = [{"port_id": self._port("child", it.db), **tagged}]
        self._post("trunks", name="trunk", port_id=it.two["id"], sub_ports=children)
        for name, host in (("one", "a"), ("two", "b"), ("three", "b"), ("four", "a")):
            self._plug(name, host)

    def _routers(self):
        it = self.made
        gateway = {"network_id": it.public["id"]}
        edge = self._post("routers", name="edge", external_gateway_info=gateway)
        self._post("routers", name="bare", external_gateway_info=gateway | {"enable_snat": False})
        for subnet in (it.web4, it.slaac, it.db4):
            path = f"routers/{edge}/add_router_interface"
            self._api.request("PUT", path, {"subnet_id": subnet["id"]})
        routes = [{"destination": "10.201.0.0/16", "nexthop": "10.1.0.7"}]
        self._cloud.update("routers", edge, routes=routes)
        outside = {"floating_network_id": it.public["id"]}
        self._post("floatingips", "floating", port_id=it.one.port["id"], **outside)
        self._post("floatingips", "of_vip", port_id=it.vip["id"], **outside)
        path = f"floatingips/{self._post('floatingips', 'forwarder', **outside)}/port_forwardings"
        target = {"internal_port_id": it.three.port["id"], "internal_ip_address": it.three.address}
        for ports in (
            {"protocol": "tcp", "internal_port": 7000, "external_port": 2222},
            {"protocol": "udp", "internal_port_range": "50:51", "external_port_range": "80:81"},
        ):
            self._post(path, **target, **ports)

    def _qos(self):
        it, update = self.made, self._cloud.update
        gold = self._post("qos/policies", name="gold")
        limits = f"qos/policies/{gold}/bandwidth_limit_rules"
        self._post(limits, max_kbps=100_000, max_burst_kbps=80_000)
        self._post(limits, max_kbps=200_000, direction="ingress")
        self._post(f"qos/policies/{gold}/dscp_marking_rules", dscp_mark=26)
        update("ports", it.one.port["id"], qos_policy_id=gold)
        update("networks", it.db["id"], qos_policy_id=gold)
        update("floatingips", it.floating["id"], qos_policy_id=gold)
        gateway = {"network_id": it.public["id"], "qos_policy_id": gold}
        update("routers", it.edge["id"], external_gateway_info=gateway)
