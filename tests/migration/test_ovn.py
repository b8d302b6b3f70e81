"""A cloud that Neutron has run on OVN. `tox -e takeover` does the same with a real one."""

import json

import pytest

from ml2core.api import stored

from .conftest import SERVICES
from .test_losses import ids

pytestmark = pytest.mark.parametrize("database", ["sqlite"], indirect=True)

# Nothing listens there.
OVN = """
[ml2]
mechanism_drivers = ovn
[ovn]
ovn_nb_connection = unix:/nonexistent/nb.sock
ovn_sb_connection = unix:/nonexistent/sb.sock
"""


def give_to_ovn(source):
    for table in ("networks", "ports", "routers"):
        for row in source.tables.get(table, ()):
            source.add("ovn_revision_numbers", resource_uuid=row["id"], resource_type=table)
    source.add("ovn_revision_numbers", resource_uuid="deleted", resource_type="ports")
    source.add("ovn_hash_ring", node_uuid="worker")
    for level in source.tables.get("ml2_port_binding_levels", ()):
        level["driver"] = "ovn"


def binding_of(source, port):
    return next(row for row in source.tables["ml2_port_bindings"] if row["port_id"] == port["id"])


def test_routers_subports_and_moving_addresses_are_as_our_driver_has_them(
    source, run_import, start
):
    network, other = source.network(1, "10.0.0.0/24"), source.network(2, "10.0.1.0/24")
    router, interface = source.router(network, owner="network:router_interface_distributed")
    source.add("router_extra_attributes", router_id=router["id"], distributed=True, ha=True)
    parent = source.port(network, "10.0.0.2", "a")
    child = source.port(other, "10.0.1.2", device_owner="trunk:subport")
    nested = json.dumps({"parent_name": parent["id"], "tag": 42, "rack": 7})
    binding_of(source, child).update(vif_type="ovs", profile=nested)
    trunk = source.resource("trunks", port_id=parent["id"])
    tagged = {"segmentation_type": "vlan", "segmentation_id": 42}
    source.add("subports", trunk_id=trunk["id"], port_id=child["id"], **tagged)
    moving, waiting = source.port(network, "10.0.0.3"), source.port(network, "10.0.0.4")
    pair = {"mac_address": parent["mac_address"], "ip_address": "10.0.0.3/32"}
    source.add("allowedaddresspairs", port_id=parent["id"], **pair)
    binding_of(source, moving)["host"] = binding_of(source, waiting)["host"] = "a"
    give_to_ovn(source)

    report = run_import(ini=OVN)

    assert (report["obstacles"], report["left_behind"], report["warnings"]) == ([], [], [])
    cloud = start(SERVICES + OVN)
    ports = {port["id"]: port for port in cloud.core.store.find("port")}
    hosts = [ports[p["id"]]["binding:host_id"] for p in (interface, moving, waiting, child)]
    assert hosts == ["", "", "a", "a"]
    assert ports[interface["id"]]["device_owner"] == "network:router_interface"
    assert {port["status"] for port in ports.values()} == {"ACTIVE"}
    subport = ports[child["id"]]
    assert stored.parent_of(subport) == parent["id"] and subport["binding:profile"] == {"rack": 7}
    assert subport["binding:vif_details"]["bound_drivers"] == {"0": "ovn"}
    assert subport["_levels"][0]["bound_segment"]["id"] == other["segment"]["id"]


def test_what_stands_in_the_way_is_named(source, run_import):
    network = source.network(1, "10.0.0.0/24")
    special = [source.port(network, f"10.0.0.{last}") for last in (2, 3, 4)]
    binding_of(source, special[0])["profile"] = '{"parent_name": "a port", "tag": 5}'
    binding_of(source, special[1])["profile"] = '{"vtep-physical-switch": "rack"}'
    binding_of(source, special[2])["vnic_type"] = "remote-managed"
    metadata = {"device_owner": "network:distributed", "device_id": f"ovnmeta-{network['id']}"}
    source.port(network, "10.0.0.5", **metadata)
    source.port(network, "10.0.0.6", name="ovn-lb-vip-1")
    give_to_ovn(source)

    assert ids(run_import("ovn", "ovn-special-ports")) == {"ovn": {network["id"]}}
    assert ids(run_import(ini=OVN)) == {"ovn-special-ports": {port["id"] for port in special}}
    report = run_import("ovn-special-ports", ini=OVN)

    assert report["obstacles"] == []
    assert [("ovn_metadata_enabled" in w, "Octavia" in w) for w in sorted(report["warnings"])] == [
        (True, False),
        (False, True),
    ]
