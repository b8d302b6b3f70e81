import pytest

from ml2core.api import MechanismDriver


def vlan(number=None, physical="physnet1"):
    given = {} if number is None else {"provider:segmentation_id": number}
    return {"provider:network_type": "vlan", "provider:physical_network": physical, **given}


def of_type(network_type, **more):
    return {"provider:network_type": network_type} | {f"provider:{k}": v for k, v in more.items()}


def post(cloud, attributes):
    return cloud.request("POST", "networks", {"network": attributes})


def vlans(ranges):
    return f"[ml2]\ntenant_network_types = vlan\n[ml2_type_vlan]\nnetwork_vlan_ranges = {ranges}\n"


def test_ranges_change_across_a_restart_without_harm_to_networks(start):
    before = start(vlans("physnet1:100:101"))
    a, b = before.network(), before.network()
    before.close()

    cloud = start(vlans("physnet1:101:102"))
    assert [cloud.show("network", n)["provider:segmentation_id"] for n in (a, b)] == [100, 101]
    assert cloud.network()["provider:segmentation_id"] == 102
    assert post(cloud, {}).error == (503, "NoNetworkAvailable")
    assert post(cloud, vlan(100)).error == (409, "VlanIdInUse")
    cloud.delete("network", a)
    assert post(cloud, {}).error == (503, "NoNetworkAvailable")
    assert post(cloud, vlan(100)).status == 201


@pytest.mark.parametrize("option", ["tenant_network_types", "external_network_type"])
def test_a_default_type_that_hands_out_nothing_is_traced_to_its_option(start, option):
    reply = post(start(f"[ml2]\n{option} = flat\n"), {"router:external": True})
    assert reply.error == (503, "NoNetworkAvailable")
    assert f"[ml2] {option}" in reply.body["NeutronError"]["message"]


@pytest.mark.parametrize("ini", [vlans("physnet2"), "[ml2]\ntype_drivers = vxlan\n"])
def test_a_network_outlives_its_physical_network_and_its_type_driver(start, ini):
    network = start().network(vlan(100))
    cloud = start(ini)
    assert cloud.update("network", network, name="kept")["provider:segmentation_id"] == 100
    cloud.delete("network", network)
    assert cloud.search("network") == []


def test_a_segment_listed_twice_is_refused_but_a_partial_one_may_repeat(cloud):
    reply = post(cloud, {"segments": [vlan(100), vlan(100)]})
    assert reply.error == (400, "SegmentsContainDuplicateEntry")
    network = cloud.network(segments=[vlan(), vlan(), vlan(100)])
    assert [s["provider:segmentation_id"] for s in network["segments"]] == [101, 102, 100]
    assert "provider:network_type" not in network


def test_a_failed_bulk_holds_no_segment(cloud):
    cloud.network(vlan(200))
    reply = cloud.request("POST", "networks", {"networks": [vlan(100), vlan(101), vlan(200)]})
    assert reply.error == (409, "VlanIdInUse")
    assert len(cloud.search("network")) == 1
    assert post(cloud, {"segments": [vlan(100), vlan(101)]}).status == 201


def test_a_free_choice_in_a_bulk_leaves_the_ids_that_it_names(cloud):
    made = cloud.call("POST", "networks", {"networks": [{}, of_type("vxlan", segmentation_id=1)]})
    assert [network["provider:segmentation_id"] for network in made] == [2, 1]


def test_tenant_types_and_ranges_are_used_up_in_order(start):
    cloud = start("""
        [ml2]
        tenant_network_types = flat,vlan,gre,local
        [ml2_type_vlan]
        network_vlan_ranges = b:7:7,b:3:3,a:3:3
        [ml2_type_gre]
        tunnel_id_ranges = 4294967295:4294967295
    """)
    made = [cloud.network() for _ in range(5)]
    keys = ("network_type", "physical_network", "segmentation_id")
    assert [tuple(network[f"provider:{key}"] for key in keys) for network in made] == [
        ("vlan", "b", 7),
        ("vlan", "b", 3),
        ("vlan", "a", 3),
        ("gre", None, 4294967295),
        ("local", None, None),
    ]


def test_an_external_network_takes_its_own_type(start):
    cloud = start("[ml2]\nexternal_network_type = vlan")
    assert cloud.network({"router:external": True})["provider:network_type"] == "vlan"
    assert cloud.network()["provider:network_type"] == "vxlan"


@pytest.mark.parametrize(
    ("segment", "error_type"),
    [
        (of_type("flat", physical_network="public"), "FlatNetworkInUse"),
        (vlan(4094), "VlanIdInUse"),
        (of_type("vxlan", segmentation_id=2**24 - 1), "TunnelIdInUse"),
        (of_type("geneve", segmentation_id=5), "TunnelIdInUse"),
        (of_type("gre", segmentation_id=2**32 - 1), "TunnelIdInUse"),
    ],
)
def test_a_segment_has_one_owner_until_it_is_deleted(cloud, segment, error_type):
    network = cloud.network(segment)
    assert post(cloud, segment).error == (409, error_type)
    cloud.delete("network", network)
    assert post(cloud, segment).status == 201


@pytest.mark.parametrize(
    ("segment", "named"),
    [
        (of_type("token-ring"), "provider:network_type"),
        ({"provider:physical_network": "physnet1"}, "provider:network_type"),
        (of_type("flat"), "provider:physical_network"),
        (of_type("flat", physical_network="x", segmentation_id=5), "provider:segmentation_id"),
        (of_type("local", physical_network="x"), "provider:physical_network"),
        (of_type("vlan", segmentation_id=5), "provider:physical_network"),
        (vlan(5, "elsewhere"), "provider:physical_network"),
        (vlan(0), "provider:segmentation_id"),
        ({"provider:segmentation_id": 0}, "provider:network_type"),
        (vlan(4095), "provider:segmentation_id"),
        (of_type("vxlan", segmentation_id=2**24), "provider:segmentation_id"),
        (of_type("vxlan", physical_network="physnet1"), "provider:physical_network"),
        (of_type("gre", segmentation_id=-1), "provider:segmentation_id"),
    ],
)
def test_a_bad_segment_is_named(cloud, segment, named):
    reply = post(cloud, segment)
    assert reply.error == (400, "InvalidInput")
    assert named in reply.message


@pytest.mark.parametrize(("version", "vxlan", "gre"), [(4, 1450, 1458), (6, 1430, 1438)])
def test_mtu_follows_the_physical_network_and_the_tunnel(start, version, vxlan, gre):
    cloud = start(f"""
        [DEFAULT]
        global_physnet_mtu = 9000
        [ml2]
        path_mtu = 1500
        physical_network_mtus = physnet2:4000
        overlay_ip_version = {version}
        [ml2_type_geneve]
        max_header_size = 38
    """)
    assert cloud.network(vlan())["mtu"] == 9000
    assert cloud.network(vlan(physical="physnet2"))["mtu"] == 4000
    assert cloud.network(of_type("local"))["mtu"] == 9000
    assert cloud.network(of_type("vxlan"))["mtu"] == vxlan
    assert cloud.network(of_type("gre", segmentation_id=1))["mtu"] == gre
    assert cloud.network(of_type("geneve", segmentation_id=1))["mtu"] == vxlan - 8
    assert cloud.network(segments=[vlan(), of_type("vxlan")])["mtu"] == vxlan


def test_an_mtu_that_has_become_too_large_blocks_nothing(start):
    jumbo = start("[DEFAULT]\nglobal_physnet_mtu = 9000")
    network = jumbo.network(vlan())
    assert (
        jumbo.request("PUT", f"networks/{network['id']}", {"network": {"mtu": 9001}}).status == 400
    )
    cloud = start()
    assert cloud.update("network", network, name="old")["mtu"] == 9000
    cloud.delete("network", network)


def test_an_mtu_must_suit_the_subnets(cloud):
    network = cloud.network(mtu=1279)
    subnet = {"network_id": network["id"], "cidr": "2001:db8::/64", "ip_version": 6}
    assert cloud.request("POST", "subnets", {"subnet": subnet}).error == (
        409,
        "NetworkMTUSubnetConflict",
    )
    cloud.subnet(network)
    reply = cloud.request("PUT", f"networks/{network['id']}", {"network": {"mtu": 67}})
    assert reply.error == (409, "NetworkMTUSubnetConflict")


def test_a_vlan_id_changes_only_while_no_port_is_bound(cloud):
    network = cloud.network(vlan(100))
    assert cloud.update("network", network, vlan(150))["provider:segmentation_id"] == 150
    assert post(cloud, vlan(100)).status == 201
    assert [n["id"] for n in cloud.search("network", "provider:segmentation_id=150")] == [
        network["id"]
    ]
    path = f"networks/{network['id']}"
    assert cloud.request("PUT", path, {"network": of_type("vxlan")}).error == (400, "InvalidInput")
    cloud.heartbeat("h1")
    cloud.port(network, host="h1")
    assert "bound" in cloud.request("PUT", path, {"network": vlan(151)}).message


@pytest.mark.parametrize(
    ("answers", "status"), [((True, None), 201), ((None, None), 400), ((True, False), 400)]
)
def test_vlan_transparency_needs_a_yes_and_no_refusal(start, answers, status):
    class Answering(MechanismDriver):
        def __init__(self, answer):
            self.answer = answer

        def check_vlan_transparency(self, context):
            return self.answer

    cloud = start(a=Answering(answers[0]), b=Answering(answers[1]))
    assert post(cloud, {"vlan_transparent": True}).status == status
    assert post(cloud, {}).status == 201
