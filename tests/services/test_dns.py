import pytest


@pytest.fixture
def named(start):
    def named(drivers="dns_domain_keywords", domain="example.org"):
        return start(
            f"[DEFAULT]\nservice_plugins = router\ndns_domain = {domain}\n"
            f"[ml2]\nextension_drivers = {drivers}\n"
        )

    return named


def names(port):
    return [(each["hostname"], each["fqdn"]) for each in port["dns_assignment"]]


def test_each_address_is_assigned_the_ports_name(named):
    cloud = named()
    network = cloud.network(dns_domain="Other.ORG.")
    assert network["dns_domain"] == "other.org."
    cloud.subnet(network)
    cloud.subnet(network, "2001:db8::/64")
    ips = [{"ip_address": "192.0.2.5"}, {"ip_address": "2001:db8::5"}]
    port = cloud.port(network, fixed_ips=ips, dns_name="Web", dns_domain="<project_id>.org.")
    assert [each["ip_address"] for each in port["dns_assignment"]] == ["192.0.2.5", "2001:db8::5"]
    assert names(port) == [("web", "web.example.org.")] * 2
    cloud.port(network)
    assert cloud.search("port", "dns_name=WEB") == [port]

    full = cloud.update("port", port, dns_name="db.example.org.", fixed_ips=ips[:1])
    assert names(full) == [("db.example.org.", "db.example.org.")]
    assert full["revision_number"] > port["revision_number"]
    unnamed = cloud.update("port", port, dns_name="", fixed_ips=ips)
    hosts = ("host-192-0-2-5", "host-2001-db8--5")
    assert names(unnamed) == [(each, f"{each}.example.org.") for each in hosts]


def test_bad_names_are_refused(named):
    cloud = named()
    port = cloud.port()
    everywhere = ["a..b.", "-a.", "a_b.", "a,b.", "a\n", "é.", "a.1.", ".", "a" * 64 + ".", None, 5]
    bad = {
        "dns_name": [*everywhere, "a.other.org.", "example.org.", "a." * 122 + "a", "<user_id>"],
        "dns_domain": [*everywhere, "example.org", "a." * 127],
        "dns_assignment": [[]],
    }
    for key, values in bad.items():
        for value in values:
            reply = cloud.request("PUT", f"ports/{port['id']}", {"port": {key: value}})
            assert (reply.status, key in reply.message) == (400, True), value
    assert cloud.show("port", port) == port


@pytest.mark.parametrize("domain", ["openstacklocal", ""])
def test_without_a_domain_of_its_own_a_cloud_drops_names(named, domain):
    cloud = named(domain=domain)
    port = cloud.port(dns_name="a.other.org.", dns_domain="other.org.")
    assert (port["dns_name"], port["dns_domain"]) == ("", "")
    assert names(port)[0][0].startswith("host-")
    assert cloud.update("port", port, dns_name="web") == port


def test_a_floating_ip_has_a_name_and_a_domain_or_neither(named):
    cloud = named("dns")
    cloud.subnet(public := cloud.network({"router:external": True}))

    def create(**more):
        body = {"floatingip": {"floating_network_id": public["id"], **more}}
        return cloud.request("POST", "floatingips", body)

    assert create().body["floatingip"]["dns_name"] == ""
    made = create(dns_name="WWW", dns_domain="a.org.").body["floatingip"]
    assert (made["dns_name"], made["dns_domain"]) == ("www", "a.org.")
    for bad in ({"dns_name": "a"}, {"dns_domain": "a."}, {"dns_name": "a.", "dns_domain": "a."}):
        assert create(**bad).status == 400
    change = {"floatingip": {"dns_name": "b"}}
    assert cloud.request("PUT", f"floatingips/{made['id']}", change).status == 400
    assert len(cloud.search("port")) == 2


def test_each_driver_adds_its_attributes_to_what_is_there(named):
    port = named("port_security").port()
    for drivers, expected in {
        "port_security": set(),
        "dns": {"dns_name", "dns_assignment"},
        "dns,dns_domain_ports": {"dns_name", "dns_assignment", "dns_domain"},
    }.items():
        cloud = named(drivers)
        assert {key for key in cloud.show("port", port) if "dns" in key} == expected
        assert "dns_publish_fixed_ip" not in cloud.search("subnet")[0]
    [subnet] = named("subnet_dns_publish_fixed_ip").search("subnet")
    assert subnet["dns_publish_fixed_ip"] is False
