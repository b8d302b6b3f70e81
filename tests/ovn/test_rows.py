"""What each resource becomes, and what OVN's compiled flows then do with a packet."""

import json
import re

import pytest

from ml2core.testing import Cloud
from tests.conftest import PHYSICAL_NETWORKS

from .central import listed
from .conftest import EXTERNAL, METADATA, SERVER, address, group, populate, resync, router, rule

pytestmark = pytest.mark.ovn


def packet(source, target, rest, ip=None):
    return (
        f'inport == "{source["id"]}" && eth.src == {source["mac_address"]} && ip.ttl == 9 && '
        f"eth.dst == {target['mac_address']} && ip4.src == {address(source)} && "
        f"ip4.dst == {ip or address(target)} && {rest}"
    )


def discover(port):
    return (
        f'inport == "{port["id"]}" && eth.src == {port["mac_address"]} && ip4.src == 0.0.0.0 && '
        "eth.dst == ff:ff:ff:ff:ff:ff && ip4.dst == 255.255.255.255 && ip.ttl == 1 && "
        "udp.src == 68 && udp.dst == 67"
    )


def switch_port(ovn, port):
    return ovn.nb.row("Logical_Switch_Port", name=port["id"])


def dhcp_of(ovn, port, version=4):
    row_id = switch_port(ovn, port)[f"dhcpv{version}_options"]
    return ovn.nb.row("DHCP_Options", _uuid=row_id)["options"]


def test_rows_have_neutrons_names_and_external_ids(cloud, ovn):
    ovn.add_chassis("g1", gateway=True)
    it = populate(cloud)
    cloud.drain()
    switch = ovn.nb.row("Logical_Switch", name=f"neutron-{it.network['id']}")
    assert switch["_uuid"] == it.network["id"]
    assert switch["external_ids"]["neutron:network_name"] == "inside"
    port = switch_port(ovn, it.port)
    own = " ".join([it.port["mac_address"], *(ip["ip_address"] for ip in it.port["fixed_ips"])])
    assert port["addresses"] == port["port_security"] == own
    assert port["external_ids"]["neutron:port_fip"] == it.floating["floating_ip_address"]
    assert port["external_ids"]["neutron:security_group_ids"] == it.group["id"]
    name = f"pg_{it.group['id']}".replace("-", "_")
    assert port["_uuid"] in ovn.nb.row("Port_Group", name=name)["ports"]
    assert port["_uuid"] in ovn.nb.row("Port_Group", name="neutron_pg_drop")["ports"]
    match = f"outport == @{name} && ip4 && ip4.src == ${name}_ip4 && tcp && tcp.dst == 22"
    assert ovn.nb.row("ACL", match=match)["external_ids"] == {
        "neutron:security_group_rule_id": it.rule["id"]
    }
    assert ovn.nb.row("QoS")["bandwidth"] == {"rate": 1000}
    assert ovn.nb.row("DNS")["records"]["web.cloud.example"] == own.partition(" ")[2]
    assert ovn.nb.row("NAT", type="dnat_and_snat")["logical_ip"] == address(it.port)
    assert ovn.nb.row("Load_Balancer", name=f"pf-floatingip-{it.forwarder['id']}-tcp")["vips"] == {
        f"{it.forwarder['floating_ip_address']}:2222": f"{address(it.other)}:22"
    }
    routes = {(r["ip_prefix"], r["nexthop"]) for r in ovn.nb.rows("Logical_Router_Static_Route")}
    assert routes == {("0.0.0.0/0", "203.0.113.1"), ("10.9.0.0/16", "10.0.0.9")}
    assert ovn.nb.row("HA_Chassis")["chassis_name"] == "chassis-g1"
    assert {p["status"] for p in cloud.search("port", f"device_id={it.router['id']}")} == {"ACTIVE"}
    assert {each["status"] for each in cloud.search("floatingip")} == {"ACTIVE"}


def test_the_flows_filter_route_and_serve_dhcp(cloud, ovn):
    ovn.start_northd()
    it = populate(cloud)
    stranger = cloud.port(it.network)
    closed = cloud.port(it.network, security_groups=[])
    cloud.drain()

    def arrives(source, rest):
        return f'output("{it.other["id"]}")' in ovn.trace(
            it.network, packet(source, it.other, rest)
        )

    assert arrives(it.port, "tcp.dst == 22")
    assert not arrives(it.port, "tcp.dst == 23")
    assert not arrives(stranger, "tcp.dst == 22")
    assert f"offerip = {address(closed)}" in ovn.trace(it.network, discover(closed))
    [inner] = [
        port
        for port in cloud.search("port", "device_owner=network:router_interface")
        if "10.0.0.1" in str(port["fixed_ips"])
    ]
    outwards = ovn.trace(it.network, packet(it.port, inner, "udp.dst == 9", "198.18.9.9"))
    assert "ip.ttl--" in outwards


def test_a_network_gets_a_metadata_port_and_guests_a_route_to_it(cloud, ovn):
    network = cloud.network()
    [own] = cloud.search("port")
    assert (own["device_owner"], own["device_id"]) == (
        "network:distributed",
        f"ovnmeta-{network['id']}",
    )
    route = {"destination": "10.8.0.0/16", "nexthop": "10.0.0.8"}
    subnet = cloud.subnet(network, "10.0.0.0/24", host_routes=[route], service_types=["compute:a"])
    port = cloud.port(network, device_owner="compute:a")
    cloud.drain()
    row = switch_port(ovn, own)
    assert (row["type"], row["external_ids"]["neutron:cidrs"]) == ("localport", "10.0.0.2/24")
    assert dhcp_of(ovn, port)["classless_static_route"] == (
        f"{{{METADATA}/32,10.0.0.2, 10.8.0.0/16,10.0.0.8, 0.0.0.0/0,10.0.0.1}}"
    )
    cloud.update("subnet", subnet, enable_dhcp=False)
    cloud.drain()
    assert cloud.show("port", own)["fixed_ips"] == ovn.nb.rows("DHCP_Options") == []
    cloud.update("subnet", subnet, enable_dhcp=True)
    cloud.delete("port", own)
    resync(cloud)
    assert address(cloud.search("port", "device_owner=network:distributed")[0]) == "10.0.0.2"
    # A subnet with no address to spare is still made.
    cloud.subnet(network, "10.1.0.0/24", allocation_pools=[])


def test_by_default_the_routes_name_the_well_known_metadata_addresses(ovn, tmp_path):
    """They are only read from the rows. No chassis exists that could send anything."""
    ini = re.sub("metadata_ipv._address.*", "", PHYSICAL_NETWORKS + SERVER) + ovn.ini
    with Cloud(tmp_path, ini) as cloud:
        it = populate(cloud)
        cloud.drain()
    assert dhcp_of(ovn, it.other)["classless_static_route"].startswith("{169.254.169.254/32,")
    advertised = {
        r["ipv6_ra_configs"].get("route_info") for r in ovn.nb.rows("Logical_Router_Port")
    }
    assert advertised == {None, "MEDIUM-fe80::a9fe:a9fe/128"}


@pytest.mark.parametrize(
    ("name", "value", "expected"),
    [
        ("bootfile-name", 'x"); drop; /* \\', {"bootfile_name": json.dumps('x"); drop; /* \\')}),
        ("domain-name", '"a", mtu = 1, wpad = "b"', {"domain_name": r'"a\", mtu = 1, wpad = \"b"'}),
        ("wpad", "ü}", {"wpad": '"ü}"'}),
        ("6", "10.0.0.7,10.0.0.8", {"dns_server": "{10.0.0.7, 10.0.0.8}"}),
        ("router", "", {"router": None}),
        ("mtu", "1400); drop; put_dhcp_opts(mtu = 1", {}),
        ("ntp-server", "10.0.0.7}, mtu = {1", {}),
        ("ntp-server", "2001:db8::1", {}),
        ("classless-static-route", "10.1.0.0/16", {}),
        ("mtu = 1, wpad", "x", {}),
    ],
)
def test_a_dhcp_option_is_only_ever_a_value(cloud, ovn, name, value, expected):
    ovn.start_northd()
    cloud.subnet(network := cloud.network())
    usual = cloud.port(network)
    port = cloud.port(network, extra_dhcp_opts=[{"opt_name": name, "opt_value": value}])
    cloud.drain()
    wanted = dhcp_of(ovn, usual) | expected
    assert dhcp_of(ovn, port) == {key: each for key, each in wanted.items() if each is not None}
    assert f"offerip = {address(port)}" in ovn.trace(network, discover(port))


def test_options_for_every_subnet_need_no_quotes(ovn, start):
    ovn.start_northd()
    cloud = start("ovn_dhcp4_global_options = wpad:http://a/b,ntp_server:192.0.2.1;192.0.2.2")
    cloud.subnet(network := cloud.network())
    port = cloud.port(network)
    cloud.drain()
    offer = ovn.trace(network, discover(port))
    assert 'wpad = "http://a/b"' in offer and "ntp_server = {192.0.2.1, 192.0.2.2}" in offer


def test_names_and_hosts_stay_text(cloud, ovn):
    text = '"}]} \\ ü 😀 && 1, h2'
    cloud.subnet(network := cloud.network(name=text))
    port = cloud.port(network, {"binding:host_id": "h1,h2"}, name=text, device_id=text)
    cloud.drain()
    row = switch_port(ovn, port)
    assert row["external_ids"]["neutron:port_name"] == text
    assert "," not in row["options"]["requested-chassis"]


@pytest.mark.parametrize(
    ("attributes", "ending"),
    [
        ({"remote_ip_prefix": "10.1.2.3/16"}, "ip4 && ip4.src == 10.1.0.0/16"),
        (
            {"protocol": "17", "port_range_min": 1, "port_range_max": 9},
            "udp.dst >= 1 && udp.dst <= 9",
        ),
        ({"protocol": "icmp", "port_range_min": 0}, "icmp4 && icmp4.type == 0"),
        ({"protocol": "icmp", "ethertype": "IPv6"}, "ip6 && icmp6"),
        ({"protocol": "vrrp", "direction": "egress"}, "ip4 && ip.proto == 112"),
    ],
)
def test_a_rule_of_a_stateless_group(cloud, ovn, attributes, ending):
    made = rule(cloud, group(cloud, stateful=False), **attributes)
    cloud.drain()
    acl = ovn.nb.row("ACL", external_ids={"neutron:security_group_rule_id": made["id"]})
    assert acl["match"].endswith(ending) and acl["action"] == "allow-stateless"


def test_what_ovn_cannot_do_is_refused(cloud):
    it = populate(cloud)
    ports = {"port_range_min": 5, "port_range_max": 5}
    with pytest.raises(AssertionError, match=r"400.*cannot match the ports of protocol dccp"):
        rule(cloud, it.group, protocol="dccp", **ports)
    with pytest.raises(AssertionError, match=r"400.*does not carry gre"):
        cloud.network({"provider:network_type": "gre", "provider:segmentation_id": 5})
    path = f"floatingips/{it.forwarder['id']}/port_forwardings/{it.forwarding['id']}"
    for change, cause in (
        ({"protocol": "dccp"}, "dccp"),
        ({"external_port_range": "1:2000"}, "1024"),
    ):
        reply = cloud.request("PUT", path, {"port_forwarding": change})
        assert reply.status == 400 and cause in reply.message


def test_an_address_that_moves_between_ports_is_virtual(cloud, ovn):
    cloud.subnet(network := cloud.network())
    moving = cloud.port(network)
    cloud.drain()
    pairs = [{"ip_address": address(moving)}, {"ip_address": "10.7.0.1/24"}]
    first, second = (cloud.port(network, allowed_address_pairs=pairs) for _ in range(2))
    cloud.drain()
    parents = ",".join(sorted([first["id"], second["id"]]))
    assert switch_port(ovn, moving)["options"]["virtual-parents"] == parents
    assert switch_port(ovn, first)["port_security"].endswith(f"{address(moving)} 10.7.0.0/24")
    cloud.delete("port", first)
    cloud.update("port", second, allowed_address_pairs=[])
    cloud.drain()
    assert (switch_port(ovn, moving)["type"], switch_port(ovn, moving)["options"]) == ("", {})


def test_a_subport_has_its_parent_and_tag(cloud, ovn):
    parent, child = cloud.port(), cloud.port()
    tagged = {"port_id": child["id"], "segmentation_type": "vlan", "segmentation_id": 7}
    trunk = cloud.create("trunk", port_id=parent["id"], sub_ports=[tagged])
    cloud.drain()
    assert [switch_port(ovn, child)[key] for key in ("parent_name", "tag")] == [parent["id"], 7]
    for is_up in (False, True):
        cloud.update("port", parent, admin_state_up=is_up)
        cloud.drain()
        assert switch_port(ovn, child)["enabled"] is is_up
    cloud.delete("trunk", trunk)
    cloud.drain()
    assert [switch_port(ovn, child)[key] for key in ("parent_name", "tag")] == [[], []]


def test_a_port_that_only_claims_a_router_is_not_plugged_into_it(cloud, ovn):
    victim = cloud.create("router")
    cloud.subnet(network := cloud.network())
    port = cloud.port(network, device_id=victim["id"], device_owner="network:router_interface")
    cloud.drain()
    assert switch_port(ovn, port)["type"] == "" and ovn.nb.rows("Logical_Router_Port") == []


def test_a_gateway_that_an_older_neutron_placed_gets_a_group_in_that_order(cloud, ovn):
    for host in ("g1", "g2"):
        ovn.add_chassis(host, gateway=True)
    cloud.subnet(outside := cloud.network(EXTERNAL), "203.0.113.0/24")
    made = router(cloud, outside)
    cloud.drain()
    name = ovn.nb.row("Logical_Router_Port")["name"]
    ovn.nb.ctl("clear", "Logical_Router_Port", name, "ha_chassis_group")
    ovn.nb.ctl("ha-chassis-group-del", f"neutron-{made['id']}")
    priorities = {"chassis-g1": 4, "chassis-g2": 5}
    for chassis, priority in priorities.items():
        ovn.nb.ctl("lrp-set-gateway-chassis", name, chassis, str(priority))
    resync(cloud)
    assert {row["chassis_name"]: row["priority"] for row in ovn.nb.rows("HA_Chassis")} == priorities
    group = ovn.nb.row("HA_Chassis_Group")["_uuid"]
    assert ovn.nb.row("Logical_Router_Port")["ha_chassis_group"] == group
    assert ovn.nb.rows("Gateway_Chassis") == []


def test_gateways_are_spread_and_stay_where_they_are(cloud, ovn):
    for host in ("g1", "g2"):
        ovn.add_chassis(host, gateway=True)
    ovn.add_chassis("plain")
    ovn.add_chassis("elsewhere", gateway=True, networks=["physnet2"])
    cloud.subnet(outside := cloud.network(EXTERNAL), "203.0.113.0/24")

    def orders():
        members = {row["_uuid"]: row for row in ovn.nb.rows("HA_Chassis")}
        groups = {row["name"]: listed(row["ha_chassis"]) for row in ovn.nb.rows("HA_Chassis_Group")}
        ranked = {
            n: sorted(ids, key=lambda i: -members[i]["priority"]) for n, ids in groups.items()
        }
        return {n: [members[i]["chassis_name"][8:] for i in ids] for n, ids in ranked.items()}

    for count in (1, 1, 2):
        for _ in range(count):
            router(cloud, outside)
        cloud.drain()
    before = orders()
    assert sorted(before.values()) == [["g1", "g2"]] * 2 + [["g2", "g1"]] * 2
    ovn.add_chassis("g3", gateway=True)
    resync(cloud)
    assert orders() == {name: [*order, "g3"] for name, order in before.items()}
    ovn.sb.ctl("chassis-del", "chassis-g1")
    resync(cloud)
    assert list(orders().values()) == [["g2", "g3"]] * 4
    for host in ("g2", "g3"):
        ovn.sb.ctl("remove", "Chassis", f"chassis-{host}", "other_config", "ovn-cms-options")
    resync(cloud)
    assert list(orders().values()) == [[]] * 4


def test_a_floating_ip_is_distributed_while_its_port_has_a_host(ovn, start):
    cloud = start("enable_distributed_floating_ip = true\novn_router_indirect_snat = false")
    cloud.heartbeat("h1", "OVN Controller agent")
    it = populate(cloud)
    cloud.drain()
    assert ovn.nb.row("NAT", type="snat")["logical_ip"] == "10.0.0.0/24"
    assert ovn.nb.row("NAT", type="dnat_and_snat")["external_mac"] == []
    cloud.update("port", it.port, {"binding:host_id": "h1"})
    cloud.drain()
    [own] = cloud.search("port", f"device_id={it.floating['id']}")
    assert ovn.nb.row("NAT", type="dnat_and_snat")["external_mac"] == own["mac_address"]
