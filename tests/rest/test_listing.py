import itertools
from urllib.parse import quote, urlsplit

import pytest

from ml2core.db import spool
from ml2core.engine import listing


def names(resources):
    return [resource["name"] for resource in resources]


def follow(cloud, body, collection, relation):
    for link in body.get(f"{collection}_links", ()):
        if link["rel"] == relation:
            url = urlsplit(link["href"])
            return cloud.request("GET", f"{url.path}?{url.query}").body
    return None


def test_filters(cloud):
    vlan = {"provider:network_type": "vlan", "provider:physical_network": "physnet1"}
    cloud.network(vlan, name="a", tenant_id="p1", shared=True)
    cloud.network(name="A", project_id="p2", mtu=1000, port_security_enabled=False)
    cloud.network(segments=[vlan, {"provider:network_type": "vxlan"}], name="a ", description="x,y")
    cloud.network()
    for query, expected in {
        "name=a": ["a"],
        "name=a&name=A": ["A", "a"],
        "name=": [""],
        "name=%25": [],
        "description=x,y": ["a "],
        "tenant_id=p1": ["a"],
        "project_id=p2&name=a": [],
        "shared=True": ["a"],
        "mtu=1000": ["A"],
        "port_security_enabled=false": ["A"],
        "provider:network_type=vlan": ["a", "a "],
        "provider:segmentation_id=101": ["a "],
    }.items():
        assert names(cloud.search("network", f"{query}&sort_key=name&sort_dir=asc")) == expected


def test_port_filters(cloud):
    subnet = cloud.subnet(network := cloud.network())
    cloud.subnet(network, "2001:db8::/64")
    cloud.port(network, name="a", mac_address="02:00:00:00:00:0a")
    cloud.port(network, name="b", host="h1", fixed_ips=[{"ip_address": "192.0.2.77"}])
    for query, expected in {
        "mac_address=02:00:00:00:00:0A": ["a"],
        "binding:host_id=h1": ["b"],
        "fixed_ips=ip_address=2001:DB8:0::1": ["a"],
        "fixed_ips=ip_address_substr=2.7": ["b"],
        "fixed_ips=ip_address_substr=%25": [],
        f"fixed_ips=subnet_id={subnet['id']}": ["a", "b"],
        f"fixed_ips=subnet_id={subnet['id']}&fixed_ips=ip_address=2001:db8::1": [],
    }.items():
        assert sorted(names(cloud.search("port", query))) == expected


def test_an_empty_filter_does_not_match_null(cloud):
    cloud.subnet(cloud.network(), gateway_ip=None)
    cloud.call("POST", "security-groups", {"security_group": {}})
    for query in ("subnetpool_id=", "gateway_ip=", "ipv6_ra_mode="):
        assert cloud.search("subnet", query) == []
    for query in ("remote_group_id=", "remote_ip_prefix="):
        assert cloud.call("GET", f"security-group-rules?{query}") == []
    assert cloud.search("network", "provider:physical_network=") == []
    assert len(cloud.search("subnet", "name=")) == 1


def test_a_filter_or_limit_of_the_wrong_kind_is_refused(cloud):
    for query in ("networks?is_default=", "subnets?cidr=", "subnetpools?min_prefixlen=x"):
        assert cloud.request("GET", query).error == (400, "InvalidInput")
    rules = "security-group-rules"
    assert cloud.request("GET", f"{rules}?belongs_to_default_sg=").error == (400, "InvalidInput")
    assert cloud.request("GET", f"{rules}?port_range_min=").error[1].endswith("InvalidPortValue")
    assert cloud.request("GET", "networks?limit=").error == (400, "BadRequest")
    assert cloud.search("network", "sort_key=&sort_dir=") == []


def test_fields(cloud):
    network = cloud.network(name="a")
    assert cloud.search("network", "fields=name&fields=nonsense") == [{"name": "a"}]
    assert cloud.call("GET", f"networks/{network['id']}.json?fields=mtu") == {"mtu": 1450}


@pytest.mark.parametrize("directions", list(itertools.product(["asc", "desc"], repeat=2)))
def test_pages_cover_the_sorted_list_in_both_directions(cloud, directions):
    network = cloud.network()
    for number in range(7):
        gateway = {"gateway_ip": None} if number % 3 else {}
        cloud.subnet(network, f"10.0.{number}.0/24", enable_dhcp=number % 2, **gateway)
    order = "sort_key=enable_dhcp&sort_dir={}&sort_key=gateway_ip&sort_dir={}".format(*directions)
    expected = sorted(cloud.search("subnet"), key=lambda subnet: subnet["id"])
    expected.sort(key=lambda subnet: subnet["gateway_ip"] or "", reverse=directions[1] == "desc")
    expected.sort(key=lambda subnet: subnet["enable_dhcp"], reverse=directions[0] == "desc")

    pages = [cloud.request("GET", f"subnets?{order}&limit=2").body]
    while page := follow(cloud, pages[-1], "subnets", "next"):
        pages.append(page)
    assert [subnet for page in pages for subnet in page["subnets"]] == expected
    for earlier, later in itertools.pairwise(pages):
        assert follow(cloud, later, "subnets", "previous")["subnets"] == earlier["subnets"]


def test_text_sorts_by_code_point_on_every_database(cloud):
    ordered = ["B", "a", "a ", "b", "é", "🙂"]
    cloud.call("POST", "networks", {"networks": [{"name": name} for name in reversed(ordered)]})
    assert names(cloud.search("network", "sort_key=name&sort_dir=asc")) == ordered
    assert names(cloud.search("network", f"name={quote('🙂')}")) == ["🙂"]


@pytest.mark.parametrize(
    ("query", "error"),
    [
        ("colour=blue", (400, "HTTPBadRequest")),
        ("admin_state_up=maybe", (400, "InvalidInput")),
        (f"revision_number={2**64}", (400, "HTTPBadRequest")),
        ("name=%00", (400, "HTTPBadRequest")),
        ("fixed_ips=192.0.2.1", (400, "InvalidInput")),
        ("sort_key=name", (400, "HTTPBadRequest")),
        ("sort_key=tags&sort_dir=asc", (400, "HTTPBadRequest")),
        ("sort_key=name&sort_dir=up", (400, "HTTPBadRequest")),
        ("limit=-1", (400, "BadRequest")),
        (f"limit={2**64}", (400, "BadRequest")),
        (f"limit={2**40}", (200, "")),
        ("limit=1&marker=%00", (404, "PortNotFound")),
    ],
)
def test_bad_queries(cloud, query, error):
    assert cloud.request("GET", f"ports?{query}").error == error


def test_tags(cloud):
    network, _ = cloud.network(name="tagged"), cloud.network(name="plain")
    path = f"networks/{network['id']}/tags"
    assert cloud.call("PUT", path, {"tags": ["red", "Red", "blue"]}) == ["red", "Red", "blue"]
    assert cloud.request("PUT", f"{path}/a.json").status == 201
    assert cloud.request("DELETE", f"{path}/Red").status == 204
    assert cloud.request("GET", f"{path}/Red").error == (404, "TagNotFound")
    tagged = cloud.show("network", network)
    assert tagged["tags"] == ["a.json", "blue", "red"]
    assert tagged["revision_number"] == network["revision_number"] + 3
    for query, expected in {
        "tags=red,blue": ["tagged"],
        "tags=red,green": [],
        "tags-any=red,green": ["tagged"],
        "not-tags=red,green": ["plain", "tagged"],
        "not-tags-any=red,green": ["plain"],
    }.items():
        assert sorted(names(cloud.search("network", query))) == expected
    assert cloud.request("PUT", path, {"tags": list(map(str, range(51)))}).status == 400
    cloud.call("DELETE", path)
    assert cloud.search("network", "tags=red") == []


@pytest.mark.parametrize("query", ["", "&limit=5", "&limit=3&port_security_enabled=true"])
@pytest.mark.parametrize("reverse", [False, True])
def test_a_list_in_pieces_is_the_same_list(cloud, monkeypatch, query, reverse):
    for number in range(9):
        cloud.network(name=str(number), port_security_enabled=number not in (1, 2, 3, 6))
    path = f"networks?sort_key=name&sort_dir=asc&page_reverse={reverse}{query}"
    whole = cloud.request("GET", path).body
    monkeypatch.setattr(spool, "PIECE_ROWS", 2)
    monkeypatch.setattr(listing, "_SCAN", 4)
    assert len(whole["networks"]) > 2
    assert cloud.request("GET", path).body == whole


def test_a_private_column_is_no_sort_key(cloud):
    assert cloud.request("GET", "agents?sort_key=_versions_digest&sort_dir=asc").status == 400
    assert "_versions" not in cloud.request("GET", "agents?sort_key=x&sort_dir=asc").message
