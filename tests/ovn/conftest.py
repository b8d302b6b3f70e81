import contextlib
from types import SimpleNamespace

import pytest

from ml2core.testing import Cloud
from tests.conftest import PHYSICAL_NETWORKS

from .central import Central

METADATA = "198.51.100.254"
SERVER = f"""
[DEFAULT]
service_plugins = ovn-router,qos,trunk,port_forwarding
dns_domain = cloud.example.
metadata_ipv4_address = {METADATA}
metadata_ipv6_address = fe80::5
[ml2]
mechanism_drivers = ovn
extension_drivers = port_security,qos,dns
project_network_types = geneve
[ml2_type_geneve]
vni_ranges = 1:1000
max_header_size = 38
[journal]
retry_seconds = 0.01
[ovn]
ovn_metadata_enabled = true
dns_servers = 192.0.2.53
"""
EXTERNAL = {
    "router:external": True,
    "provider:network_type": "flat",
    "provider:physical_network": "physnet1",
}


@pytest.fixture
def empty():
    """OVN's folder, with nothing running."""
    with Central() as central:
        yield central


@pytest.fixture
def ovn(empty):
    empty.create()
    return empty


@pytest.fixture
def start(tmp_path, empty):
    """Starts one more server on the test's SQLite database."""
    with contextlib.ExitStack() as stack:
        yield lambda ini="", **more: stack.enter_context(
            Cloud(tmp_path, PHYSICAL_NETWORKS + SERVER + empty.ini + ini, **more)
        )


@pytest.fixture
def cloud(ovn, start):
    """With no background work: `drain` delivers."""
    return start()


def resync(cloud):
    cloud.core.request_resync(cloud.driver("ovn"))
    cloud.drain()


def rule(cloud, group, **attributes):
    body = {"security_group_id": group["id"], "direction": "ingress", **attributes}
    return cloud.call("POST", "security-group-rules", {"security_group_rule": body})


def group(cloud, **attributes):
    return cloud.call("POST", "security-groups", {"security_group": {"name": "g", **attributes}})


def router(cloud, outside, *subnets):
    made = cloud.create("router", external_gateway_info={"network_id": outside["id"]})
    for subnet in subnets:
        cloud.call("PUT", f"routers/{made['id']}/add_router_interface", {"subnet_id": subnet["id"]})
    return cloud.show("router", made)


def populate(cloud):
    """Something of every kind."""
    it = SimpleNamespace(network=cloud.network(name="inside"), outside=cloud.network(EXTERNAL))
    it.subnet = cloud.subnet(it.network, "10.0.0.0/24")
    modes = dict.fromkeys(("ipv6_address_mode", "ipv6_ra_mode"), "dhcpv6-stateful")
    it.subnet6 = cloud.subnet(it.network, "2001:db8::/64", **modes)
    cloud.subnet(it.outside, "203.0.113.0/24", enable_dhcp=False)
    it.router = router(cloud, it.outside, it.subnet, it.subnet6)
    cloud.update(
        "router", it.router, routes=[{"destination": "10.9.0.0/16", "nexthop": "10.0.0.9"}]
    )
    listing = {"address_group": {"addresses": ["198.18.0.0/24"]}}
    it.addresses, it.group = cloud.call("POST", "address-groups", listing), group(cloud)
    rule(cloud, it.group, protocol="udp", remote_address_group_id=it.addresses["id"])
    ssh = {"protocol": "tcp", "port_range_min": 22, "port_range_max": 22}
    it.rule = rule(cloud, it.group, remote_group_id=it.group["id"], **ssh)
    it.policy = cloud.call("POST", "qos/policies", {"policy": {"name": "slow"}})
    limit = {"bandwidth_limit_rule": {"max_kbps": 1000}}
    it.limit = cloud.call("POST", f"qos/policies/{it.policy['id']}/bandwidth_limit_rules", limit)
    it.port = cloud.port(
        it.network,
        security_groups=[it.group["id"]],
        qos_policy_id=it.policy["id"],
        dns_name="web",
        extra_dhcp_opts=[{"opt_name": "ntp-server", "opt_value": "10.0.0.123"}],
    )
    it.other = cloud.port(it.network, security_groups=[it.group["id"]])
    on = {"floating_network_id": it.outside["id"]}
    it.floating = cloud.create("floatingip", on, port_id=it.port["id"])
    it.forwarder = cloud.create("floatingip", on)
    target = {"internal_port_id": it.other["id"], "internal_ip_address": address(it.other)}
    body = {"protocol": "tcp", "external_port": 2222, "internal_port": 22, **target}
    path = f"floatingips/{it.forwarder['id']}/port_forwardings"
    it.forwarding = cloud.call("POST", path, {"port_forwarding": body})
    return it


def address(port):
    return next(ip["ip_address"] for ip in port["fixed_ips"] if "." in ip["ip_address"])
