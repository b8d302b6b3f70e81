import pytest

from ml2core.api import RequestContext

SLAAC = {"ipv6_ra_mode": "slaac", "ipv6_address_mode": "slaac"}


@pytest.fixture
def network(cloud):
    cloud.subnet(network := cloud.network(), "192.0.2.0/29")
    return cloud.show("network", network)


def addresses(port):
    return [ip["ip_address"] for ip in port["fixed_ips"]]


def named(*wanted):
    return [{"ip_address": address} for address in wanted]


def post(cloud, network, **attributes):
    return cloud.request("POST", "ports", {"port": {"network_id": network["id"], **attributes}})


def test_a_pool_runs_out_and_a_freed_address_is_used_again(cloud, network):
    ports = [cloud.port(network) for _ in range(5)]
    assert [addresses(port) for port in ports] == [[f"192.0.2.{n}"] for n in range(2, 7)]
    assert post(cloud, network).error == (409, "IpAddressGenerationFailure")
    cloud.delete("port", ports[2])
    assert addresses(cloud.port(network)) == ["192.0.2.4"]


def test_a_port_gets_one_address_of_each_version_from_a_subnet_with_room(cloud, network):
    cloud.subnet(network, "198.51.100.0/24")
    cloud.subnet(network, "2001:db8::/64")
    ports = cloud.call("POST", "ports", {"ports": [{"network_id": network["id"]}] * 6})
    assert addresses(ports[0]) == ["192.0.2.2", "2001:db8::1"]
    assert addresses(ports[5]) == ["198.51.100.2", "2001:db8::6"]


def test_a_free_choice_in_a_bulk_leaves_the_addresses_that_it_names(cloud, network):
    plain = {"network_id": network["id"]}
    ports = cloud.call(
        "POST", "ports", {"ports": [plain, plain | {"fixed_ips": named("192.0.2.2")}]}
    )
    assert list(map(addresses, ports)) == [["192.0.2.3"], ["192.0.2.2"]]


@pytest.mark.parametrize(
    "clash", [{"fixed_ips": named("192.0.2.5")}, {"mac_address": "02:00:00:00:00:01"}]
)
def test_a_bulk_that_clashes_with_itself_leaves_nothing(cloud, network, clash):
    plain = {"network_id": network["id"]}
    assert (
        cloud.request("POST", "ports", {"ports": [plain, plain | clash, plain | clash]}).status
        == 409
    )
    assert cloud.search("port") == []
    assert len(cloud.call("POST", "ports", {"ports": [plain] * 5})) == 5


@pytest.mark.parametrize(
    ("fixed_ips", "error"),
    [
        (named("192.0.2.0"), (400, "InvalidIpForNetwork")),
        (named("192.0.2.7"), (400, "InvalidIpForNetwork")),
        (named("::c000:205"), (400, "InvalidIpForNetwork")),
        (named("192.0.2.5", "192.0.2.5"), (400, "HTTPBadRequest")),
        (named("fe80::1%eth0"), (400, "HTTPBadRequest")),
        ([{}], (400, "InvalidInput")),
        ([{"subnet_id": "11111111-2222-4333-8444-555555555555"}], (404, "SubnetNotFound")),
    ],
)
def test_bad_fixed_ips(cloud, network, fixed_ips, error):
    assert post(cloud, network, fixed_ips=fixed_ips).error == error


def test_a_subnet_of_another_network_gives_no_address(cloud, network):
    other = cloud.subnet(cloud.network())
    assert post(cloud, network, fixed_ips=[{"subnet_id": other["id"]}]).error == (
        400,
        "InvalidInput",
    )


def test_an_update_keeps_what_it_can_and_frees_the_rest(cloud, network):
    subnet = {"subnet_id": network["subnets"][0]}
    port = cloud.port(network, fixed_ips=named("192.0.2.5", "192.0.2.6"))
    both = cloud.update("port", port, fixed_ips=[subnet, *named("192.0.2.5"), subnet])
    assert addresses(both) == ["192.0.2.6", "192.0.2.5", "192.0.2.2"]
    assert addresses(cloud.update("port", port, fixed_ips=named("192.0.2.6"))) == ["192.0.2.6"]
    assert post(cloud, network, fixed_ips=named("192.0.2.6")).error == (
        409,
        "IpAddressAlreadyAllocated",
    )
    assert post(cloud, network, fixed_ips=named("192.0.2.5", "192.0.2.2")).status == 201


def test_a_slaac_address_follows_the_mac(cloud, network):
    cloud.subnet(network, "2001:db8::/64", **SLAAC)
    port = cloud.port(network, mac_address="fa:16:3e:00:00:01", fixed_ips=named("192.0.2.5"))
    assert addresses(port) == ["192.0.2.5", "2001:db8::f816:3eff:fe00:1"]
    assert cloud.update("port", port, fixed_ips=port["fixed_ips"]) == port
    moved = cloud.update("port", port, mac_address="fa:16:3e:00:00:02")
    assert addresses(moved) == ["192.0.2.5", "2001:db8::f816:3eff:fe00:2"]
    reply = post(cloud, network, fixed_ips=named("2001:db8::5"))
    assert reply.error == (400, "AllocationOnAutoAddressSubnet")


def test_a_subnet_with_service_types_serves_only_those_owners(cloud, network):
    cloud.subnet(network, "198.51.100.0/24", service_types=["compute:nova"])
    assert addresses(cloud.port(network, device_owner="compute:nova")) == ["198.51.100.2"]
    assert addresses(cloud.port(network)) == ["192.0.2.2"]


def test_a_mac_is_unique_within_its_network(start):
    cloud = start("[DEFAULT]\nbase_mac = 02:00:00:07:00:00")
    port = cloud.port()
    assert port["mac_address"].startswith("02:00:00:07:")
    same = {"mac_address": port["mac_address"].upper()}
    assert post(cloud, {"id": port["network_id"]}, **same).error == (409, "MacAddressInUse")
    assert post(cloud, cloud.network(), **same).status == 201
    assert cloud.update("port", port, mac_address=None)["mac_address"] != port["mac_address"]


def test_dhcp_options_merge_and_null_removes_one(cloud):
    def option(name, value, version=4):
        return {"opt_name": name, "opt_value": value, "ip_version": version}

    port = cloud.port(extra_dhcp_opts=[option("a", "1"), option("b", "2")])
    sent = [option("a", None), option("b", "3"), option("b", "4", 6)]
    assert cloud.update("port", port, extra_dhcp_opts=sent)["extra_dhcp_opts"] == sent[1:]


def test_address_pairs_take_the_ports_mac_and_need_port_security(cloud, network):
    port = cloud.port(network, allowed_address_pairs=named("10.0.0.0/28"))
    pair = {"ip_address": "10.0.0.0/28", "mac_address": port["mac_address"]}
    assert port["allowed_address_pairs"] == [pair]
    twice = post(cloud, network, allowed_address_pairs=named("10.0.0.1", "10.0.0.1"))
    assert twice.error == (400, "DuplicateAddressPairInRequest")
    unguarded = cloud.network(port_security_enabled=False)
    assert cloud.port(unguarded)["port_security_enabled"] is False
    reply = post(cloud, unguarded, allowed_address_pairs=named("10.0.0.1"))
    assert reply.error == (409, "AddressPairAndPortSecurityRequired")


def test_a_network_stays_shared_while_others_use_it(cloud):
    network = cloud.network(shared=True, project_id="owner")
    guest = cloud.port(network, project_id="guest")
    reply = cloud.request("PUT", f"networks/{network['id']}", {"network": {"shared": False}})
    assert reply.error == (409, "InvalidSharedSetting")
    cloud.delete("port", guest)
    assert cloud.update("network", network, shared=False)["shared"] is False


def test_a_bulk_cannot_multiply_ports_by_slaac_subnets(cloud):
    def subnets(count):
        slaac = {"network_id": network["id"], "ip_version": 6, "ipv6_address_mode": "slaac"}
        return {"subnets": [slaac | {"cidr": f"fd00:{n}::/64"} for n in range(count)]}

    network = cloud.network()
    ports = {"ports": [{"network_id": network["id"]}] * 150}
    cloud.call("POST", "ports", ports)
    assert "20000 addresses" in cloud.request("POST", "subnets", subnets(150)).message

    network = cloud.network()
    cloud.call("POST", "subnets", subnets(150))
    ports = {"ports": [{"network_id": network["id"]}] * 150}
    assert "20000 addresses" in cloud.request("POST", "ports", ports).message
    assert len(cloud.port(network)["fixed_ips"]) == 150


@pytest.mark.parametrize("mac", ["2:0:0:0:0:b", "02000000000B", "0200:0000:000b"])
def test_other_spellings_of_a_mac(cloud, mac):
    assert cloud.port(mac_address=mac)["mac_address"] == "02:00:00:00:00:0b"


def test_a_port_of_the_network_itself_keeps_its_mac(cloud):
    port = cloud.port(device_owner="network:dhcp")
    reply = cloud.request("PUT", f"ports/{port['id']}", {"port": {"mac_address": None}})
    assert reply.error == (409, "UnsupportedPortDeviceOwner")


def test_naming_a_subnet_is_no_way_round_its_service_types(cloud):
    def ask(ip):
        body = {"network_id": network["id"], "fixed_ips": [ip]}
        return cloud.request("POST", "ports", {"port": body}).error

    kept = cloud.subnet(network := cloud.network(), service_types=["compute:nova"])
    named = {"subnet_id": kept["id"]}
    assert ask(named) == (409, "IpAddressGenerationFailureNoMatchingSubnet")
    cloud.subnet(network, "10.0.0.0/24")
    assert ask(named) == (400, "InvalidInput")
    assert ask({"ip_address": "192.0.2.9"}) == (400, "InvalidIpForNetwork")
    move = {"port": {"fixed_ips": [named]}}
    assert cloud.request("PUT", f"ports/{cloud.port(network)['id']}", move).status == 400
    port = cloud.port(network, device_owner="compute:nova", fixed_ips=[named])
    assert cloud.update("port", port, device_owner="", fixed_ips=port["fixed_ips"])["fixed_ips"]


def test_an_ipv6_prefixs_own_address_is_not_for_a_server(cloud):
    cloud.subnet(network := cloud.network(), "fd00::/64")
    port = {"network_id": network["id"], "fixed_ips": [{"ip_address": "fd00::"}]}
    refused = cloud.request("POST", "ports", {"port": port | {"device_owner": "compute:nova"}})
    assert refused.error == (400, "InvalidIpForNetwork")
    assert cloud.create("port", port)["fixed_ips"][0]["ip_address"] == "fd00::"


def test_an_address_pair_has_no_multicast_mac(cloud):
    pairs = [{"ip_address": "192.0.2.9", "mac_address": "01:00:5e:00:00:01"}]
    port = {"network_id": cloud.network()["id"], "allowed_address_pairs": pairs}
    assert "multicast" in cloud.request("POST", "ports", {"port": port}).message


@pytest.mark.parametrize("owner", ["network:distributed", "network:floatingip_agent_gateway"])
def test_a_controllers_own_port_goes_with_its_network(cloud, owner):
    subnet = cloud.subnet(network := cloud.network())
    cloud.port(network, device_owner=owner)
    cloud.delete("subnet", subnet)
    cloud.delete("network", network)
    assert cloud.search("port") == []


def test_ip_allocation_tells_a_port_that_was_made_without_addresses(cloud):
    subnet = cloud.subnet(network := cloud.network())
    usual, bare = cloud.port(network), cloud.port(network, fixed_ips=[])
    assert (usual["ip_allocation"], bare["ip_allocation"]) == ("immediate", "none")
    assert cloud.port(cloud.network())["ip_allocation"] == "immediate"
    later = cloud.port(network, fixed_ips=[])
    cloud.update("port", later, fixed_ips=[{"subnet_id": subnet["id"]}])
    assert {p["id"] for p in cloud.search("port", "ip_allocation=none")} == {
        bare["id"],
        later["id"],
    }

    def as_first_released(write):
        for port in write.lock("port", [usual["id"], bare["id"]]).values():
            write.amend("port", {key: port[key] for key in port.keys() - {"ip_allocation"}})

    cloud.core.store.write(RequestContext(), as_first_released)
    assert [cloud.show("port", port) for port in (usual, bare)] == [usual, bare]
