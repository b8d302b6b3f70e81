"""What a sync leaves in the real Placement service."""

import uuid

import pytest

from ml2core.api import MechanismDriver

from .support import AGENT, BOTH, EGRESS, INGRESS, ONLY_A, OVS, A, B, agent_on, beat

pytestmark = pytest.mark.external

VNIC_TRAITS = {f"CUSTOM_VNIC_TYPE_{name}" for name in ("NORMAL", "DIRECT", "SMART_NIC", "VDPA")}


def test_the_tree_has_neutron_s_names_uuids_traits_and_inventories(serve, placement):
    assert beat(
        serve(),
        {"br-physnet1": {"egress": 1000, "ingress": 0}, "rp_tunnelled": {"ingress": 500}},
        bridge_mappings={"data--net.1": "br-physnet1"},
        resource_provider_inventory_defaults={"allocation_ratio": 1.1, "reserved": 10},
        resource_provider_packet_processing_without_direction={"compute1": {"any": 70}},
    )
    device, tunnels, found = f"{AGENT}:br-physnet1", f"{AGENT}:rp_tunnelled", placement.providers()
    assert found.keys() == {"compute1", AGENT, device, tunnels}
    assert found[AGENT]["uuid"] == "1b3fbba6-730a-5bac-ab80-57c3b37fe92e"
    assert found[device]["uuid"] == "24adacba-3bf5-59f3-9b38-fcd20f36e76e"
    assert set(placement.read(AGENT, "traits")) == VNIC_TRAITS
    assert set(placement.read(device, "traits")) == {*VNIC_TRAITS, "CUSTOM_PHYSNET_DATA_NET_1"}
    assert set(placement.read(tunnels, "traits")) - VNIC_TRAITS == {
        "CUSTOM_NETWORK_TUNNEL_PROVIDER"
    }
    assert placement.totals(AGENT) == {"NET_PACKET_RATE_KILOPACKET_PER_SEC": 70}
    assert placement.totals(device) == {EGRESS: 1000}
    inventory = placement.read(tunnels, "inventories")[INGRESS]
    assert inventory == inventory | {"total": 500, "allocation_ratio": 1.1, "reserved": 10}


def test_a_third_party_s_driver_and_linuxbridge_take_part(serve, placement):
    class Acme(MechanismDriver):
        resource_provider_uuid5_namespace = uuid.UUID(int=7)
        agent_type = "Acme agent"
        supported_vnic_types = ("direct",)

        def get_standard_device_mappings(self, agent):
            return agent["configurations"]["cards"]

    cloud = serve("[ml2]\nmechanism_drivers = linuxbridge,acme", drivers={"acme": Acme()})
    placement.add_hypervisor("compute2")
    assert beat(cloud, agent_type="Acme agent", cards={"fast": ["br-a", "br-b"]})
    traits = set(placement.read("compute1:Acme agent:br-b", "traits"))
    assert traits == {"CUSTOM_PHYSNET_FAST", "CUSTOM_VNIC_TYPE_DIRECT"}
    assert beat(cloud, host="compute2", agent_type="Linux bridge agent")
    assert placement.totals("compute2:Linux bridge agent:br-b") == {EGRESS: 3000}


def test_no_provider_is_made_before_the_hypervisor_s(serve, placement):
    cloud = serve()
    assert beat(cloud, host="compute2") is False
    assert "no provider named compute2" in agent_on(cloud, "compute2")["resources_sync_error"]
    assert placement.take_writes() == []
    placement.add_hypervisor("compute2")
    assert beat(cloud, host="compute2") is True
    assert agent_on(cloud, "compute2")["resources_sync_error"] is None


def test_the_root_is_found_by_the_hypervisor_s_name_and_a_device_can_move(serve, placement):
    cloud, root = serve(), placement.add_hypervisor("h1.example.com")
    assert beat(cloud, ONLY_A, host="h1", resource_provider_hypervisors={"br-a": "h1.example.com"})
    found, agent = placement.providers(), f"h1.example.com:{OVS}"
    assert found[agent]["parent_provider_uuid"] == root
    assert found[f"{agent}:br-a"]["parent_provider_uuid"] == found[agent]["uuid"]
    assert beat(cloud, ONLY_A, host="h1", resource_provider_hypervisors={"br-a": "compute1"})
    assert placement.providers().keys() == {"h1.example.com", "compute1", AGENT, A}


def test_a_dropped_device_is_withdrawn_once_it_has_no_allocations(serve, placement, caplog):
    cloud = serve()
    beat(cloud)
    assert beat(cloud, ONLY_A) is True
    assert B not in placement.providers()

    beat(cloud)
    allocation = placement.allocate(B, {EGRESS: 100})
    assert beat(cloud, {"br-a": {"egress": 7}}) is False
    assert (placement.totals(A), placement.totals(B)) == ({EGRESS: 7}, {EGRESS: 3000})
    assert "with 409" in caplog.text and "allocations" in agent_on(cloud)["resources_sync_error"]
    placement.call("DELETE", allocation)
    assert beat(cloud, {"br-a": {"egress": 7}}) is True
    assert B not in placement.providers()

    assert beat(cloud, {}) is True
    assert placement.providers().keys() == {"compute1"}
    placement.requests.clear()
    beat(cloud, {}, started=True)
    assert placement.requests == []


def test_what_other_owners_have_is_left_alone(serve, placement):
    cloud = serve()
    beat(cloud)
    for name in (A, B):
        placement.edit(name, "traits", lambda traits: [*traits, "HW_NIC_SRIOV"])
        placement.edit(name, "inventories", lambda has: has | {"SRIOV_NET_VF": {"total": 8}})
    child = {
        "name": f"{AGENT}:theirs",
        "parent_provider_uuid": placement.providers()[AGENT]["uuid"],
    }
    placement.call("POST", "/resource_providers", child)
    assert beat(cloud, {"br-a": {"egress": 5}}, bridge_mappings={"physnet9": "br-a"})
    assert set(placement.read(A, "traits")) - VNIC_TRAITS == {
        "HW_NIC_SRIOV",
        "CUSTOM_PHYSNET_PHYSNET9",
    }
    assert placement.totals(A) == {EGRESS: 5, "SRIOV_NET_VF": 8}
    assert placement.totals(B) == {"SRIOV_NET_VF": 8}
    assert child["name"] in placement.providers()


def test_two_agents_of_one_hypervisor_keep_each_other_s_devices(serve, placement):
    cloud = serve()
    for host, device in (("nic1", "br-a"), ("nic2", "br-b")):
        hypervisors = {device: "compute1"}
        assert beat(
            cloud, {device: BOTH[device]}, host=host, resource_provider_hypervisors=hypervisors
        )
    assert {A, B} <= placement.providers().keys()


def test_a_provider_in_the_wrong_place_is_put_right(serve, placement):
    cloud = serve()
    beat(cloud)
    found = placement.providers()
    elsewhere = {"name": "stray provider", "parent_provider_uuid": placement.add_hypervisor("c2")}
    placement.call("PUT", f"/resource_providers/{found[A]['uuid']}", elsewhere)
    assert beat(cloud, started=True)
    assert placement.providers()[A]["parent_provider_uuid"] == found[AGENT]["uuid"]


@pytest.mark.parametrize(("clashes", "synced"), [(3, True), (10, False)])
def test_a_clash_of_generations_is_retried(serve, placement, clashes, synced):
    cloud = serve()
    beat(cloud, ONLY_A)
    rivals = [lambda: placement.allocate(A, {EGRESS: 1})] * clashes
    placement.before = lambda method, path: method == "PUT" and rivals and rivals.pop()()
    placement.requests.clear()
    assert beat(cloud, {"br-a": {"egress": 5000}}) is synced
    assert len(placement.take_writes()) == min(clashes + 1, 10)
    assert placement.totals(A)[EGRESS] == (5000 if synced else 1000)


def test_another_conflict_is_not_retried_and_stops_no_other_device(serve, placement):
    cloud = serve()
    beat(cloud)
    placement.allocate(A, {EGRESS: 1})
    placement.requests.clear()
    assert beat(cloud, {"br-a": {"ingress": 2000}, "br-b": {"egress": 9}}) is False
    assert len(placement.take_writes()) == 2
    assert placement.totals(B) == {EGRESS: 9}
