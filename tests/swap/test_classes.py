"""Neutron's own classes load each object, with each field that they have."""

import json

import pytest

from ml2core.api.constants import IP_PROTOCOL_MAP
from ml2core.testing import Cloud
from tests.neutron_agents import support
from tests.processes import run
from tests.services.routing import Site

from .neutron import RELEASE, installation

pytestmark = pytest.mark.swap

_LOAD = """
import json, sys
from neutron import objects
from neutron.api.rpc.callbacks import resources
from neutron.objects.base import NeutronObject
objects.register_objects()

def check(primitive):
    loaded = NeutronObject.clean_obj_from_primitive(primitive)
    name, data = loaded.obj_name(), primitive["versioned_object.data"]
    assert type(loaded).VERSION == primitive["versioned_object.version"], name
    assert not data.keys() - loaded.fields.keys(), (name, data.keys() - loaded.fields.keys())
    if resources.is_valid_resource_type(name) and name != "PortForwarding":
        assert not loaded.fields.keys() - data.keys(), (name, loaded.fields.keys() - data.keys())
    loaded.to_dict()
    for value in data.values():
        for each in value if isinstance(value, list) else [value]:
            if isinstance(each, dict) and "versioned_object.data" in each:
                check(each)

for each in json.load(sys.stdin):
    check(each)
"""


@pytest.fixture
def cloud(tmp_path):
    with Cloud(tmp_path, support.SETTINGS + support.FURTHER_PLUGINS) as started:
        yield started


def test_neutron_loads_our_objects(cloud):
    site = Site(cloud)
    agent = support.Agent(cloud, "openvswitch", release=RELEASE).start()
    support.Agent(cloud, "openvswitch", "b").start()
    group, policy = support.new_group(cloud), support.new_policy(cloud)
    for protocol in IP_PROTOCOL_MAP:
        own = support.new_group(cloud) if protocol in ("ip", "icmpv6", "ipv6-icmp") else group
        body = {"ethertype": "IPv6", "remote_ip_prefix": "2001:db8::1/64"}
        support.new_rule(cloud, own, protocol=protocol, **body)
    addresses = support.new_address_group(cloud, "10.0.0.0/8", "2001:db8::/32")
    support.new_rule(cloud, group, protocol="200", remote_address_group_id=addresses["id"])
    routes = [{"destination": "10.9.0.0/24", "nexthop": "10.0.0.9"}]
    cloud.update("subnet", site.subnet, host_routes=routes, dns_nameservers=["192.0.2.53"])
    cloud.subnet(site.private, "2001:db8::/64", ipv6_address_mode="slaac", ipv6_ra_mode="slaac")
    site.router()
    port = cloud.port(
        site.private,
        qos_policy_id=policy["id"],
        allowed_address_pairs=[{"ip_address": "10.5.0.0/24"}, {"ip_address": "10.6.0.1"}],
        extra_dhcp_opts=[{"opt_name": "mtu", "opt_value": "1400"}],
    )
    cloud.create("trunk", port_id=port["id"], sub_ports=[support.tagged(cloud.port(), 5)])
    cloud.update("port", port, {"binding:host_id": "a", "device_owner": "compute:test"})
    cloud.call("POST", f"ports/{port['id']}/bindings", {"binding": {"host": "b"}})
    floating = site.floating().body["floatingip"]
    support.new_forwarding(cloud, floating, port, external_port=1, internal_port=2)
    support.new_forwarding(cloud, floating, port, external_port_range="5:6", internal_port=7)

    found = []
    for name, version in agent.versions.items():
        if name != "SubPort":
            filters = {"floatingip_id": [floating["id"]]} if name == "PortForwarding" else {}
            wanted = {"resource_type": name, "version": version, "filter_kwargs": filters}
            pulled = agent.call("bulk_pull", **wanted)
            assert pulled
            found += pulled
    run(installation() / "bin/python", "-c", _LOAD, input=json.dumps(found))
