"""Nothing is dropped in silence, and nothing that is left behind widens a firewall."""

import re

import pytest

from ml2core.api import constants
from tests.processes import ROOT

from .conftest import SERVICES

pytestmark = pytest.mark.parametrize("database", ["sqlite"], indirect=True)


def ids(report, key="obstacles"):
    """By feature."""
    return {
        each["feature"]: {i for own in each["ids"].values() for i in own} for each in report[key]
    }


def test_all_that_has_no_place_is_named_at_once_and_can_be_left(source, run_import, start):
    network = source.network(1, "10.0.0.0/24")
    port = source.port(network, "10.0.0.2")
    policy = source.resource("qos_policies")
    source.add("qos_port_policy_bindings", port_id=port["id"], policy_id=policy["id"])
    source.add("portsecuritybindings", port_id=port["id"], port_security_enabled=False)
    source.add("portdeviceprofiles", port_id=port["id"], device_profile=None)
    source.add("portnumaaffinitypolicies", port_id=port["id"], numa_affinity_policy="required")
    source.add("vpnservices", id="v1", psk="hush")
    source.add("ml2_vxlan_allocations", vxlan_vni=1)
    source.tables["empty_and_unknown"] = []
    network["subnet"]["segment_id"] = network["segment"]["id"]
    bare = "[DEFAULT]\nservice_plugins =\n[ml2]\nextension_drivers =\n"
    lost = {
        "qos": {policy["id"], port["id"]},
        "port-security": {port["id"]},
        "numa-affinity": {port["id"]},
        "routed-networks": {network["subnet"]["id"]},
        "vpnservices": {"v1"},
    }

    assert ids(run_import(ini=bare)) == lost
    assert ids(run_import("qos", ini=bare)).keys() == lost.keys() - {"qos"}
    report = run_import(*lost, "misspelt", ini=bare)

    assert (ids(report), ids(report, "left_behind")) == ({}, lost)
    assert ["misspelt" in each for each in report["warnings"]] == [True]
    assert "hush" not in str(report)
    with_qos = "[DEFAULT]\nservice_plugins = qos\n[ml2]\nextension_drivers = qos"
    assert start(with_qos).show("port", port)["qos_policy_id"] is None


def a_group(source):
    return "[securitygroup]\nenable_security_group = false", source.resource("securitygroups")


def _firewall_group(source, port):
    group = source.resource("firewall_groups_v2")
    source.add(
        "firewall_group_port_associations_v2", firewall_group_id=group["id"], port_id=port["id"]
    )
    return group


def a_guarded_router(source):
    _, port = source.router(source.network(1, "10.0.0.0/24"))
    return "[DEFAULT]\nservice_plugins = router", _firewall_group(source, port)


def a_guarded_vm(source):
    source.agent(constants.AGENT_TYPE_OVS, "a", extensions=["fwaas_v2"])
    _firewall_group(source, port := source.port(source.network(1, "10.0.0.0/24"), "10.0.0.2", "a"))
    return "", port


def two_scopes(source):
    pool = source.resource("subnetpools", address_scope_id="scope")
    scoped = source.network(1, "10.0.0.0/24", subnetpool_id=pool["id"])
    return "", source.router(scoped, source.network(2, "10.0.1.0/24"))[0]


def a_private_vlan(source):
    network = source.network(1, "10.0.0.0/24")
    source.add("networkpvlan", network_id=network["id"], pvlan=True)
    return "", network


def an_unknown_protocol(source):
    group = source.resource("securitygroups")
    return "", source.resource("securitygrouprules", security_group_id=group["id"], protocol="x25")


def an_unknown_type(source):
    network = source.network(1, "10.0.0.0/24")
    network["segment"]["network_type"] = "opflex"
    return "", network


@pytest.mark.parametrize(
    ("feature", "build"),
    [
        ("security-groups", a_group),
        ("firewall-on-routers", a_guarded_router),
        ("firewall-on-vms", a_guarded_vm),
        ("routers-between-address-scopes", two_scopes),
        ("private-vlans", a_private_vlan),
        ("invalid-values", an_unknown_protocol),
        ("segments", an_unknown_type),
    ],
)
def test_no_flag_leaves_these_behind(source, run_import, feature, build):
    ini, row = build(source)
    assert ids(run_import(feature, "firewall", ini=ini)) == {feature: {row["id"]}}


def test_a_distributed_router_becomes_a_plain_one(source, run_import, start):
    network = source.network(1, "10.0.0.0/24")
    router, port = source.router(network, owner="network:router_interface_distributed")
    source.add("router_extra_attributes", router_id=router["id"], distributed=True, ha=False)
    owner = {"device_id": router["id"], "device_owner": "network:router_centralized_snat"}
    helper = source.port(network, "10.0.0.9", "a", **owner)
    source.add("routerports", router_id=router["id"], port_id=helper["id"])

    assert ids(run_import()) == {"dvr-and-ha": {router["id"], helper["id"]}}
    run_import("dvr-and-ha")

    cloud = start(SERVICES)
    cloud.agent("b", constants.AGENT_TYPE_L3)
    cloud.update("router", router, name="scheduled")
    [shown] = cloud.search("port")
    assert (shown["id"], shown["binding:host_id"]) == (port["id"], "b")
    assert shown["device_owner"] == "network:router_interface"


def test_the_guide_names_each_feature(database):
    code = "".join(p.read_text() for p in (ROOT / "ml2core/compat/database").rglob("*.py"))
    features = set(re.findall(r'(?:Feature|service)\(\s*"([a-z-]+)"', code))
    guide = (ROOT / "docs/how-to/migration.md").read_text()
    assert len(features) > 30
    assert {each for each in features if f"`{each}`" not in guide} == set()
