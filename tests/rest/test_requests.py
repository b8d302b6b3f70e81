import json
import re

import pytest

NASTY = [
    *(None, True, -1, 1.5, 1e308, 2**64, 10**400, "", " ", "x" * 5000, "\0", "\ud800", "'; --"),
    *([], [None], [[]], ["\0"], [{}], [{"\ud800": 1}], {}, {"\0": "\ud800"}, {"a": 2**200}),
]


def test_no_value_of_any_attribute_gives_a_500_or_is_stored_in_part(cloud):
    subnet = cloud.subnet(network := cloud.network(), "10.0.0.0/8")
    on_network = {"network_id": network["id"]}
    for kind, existing, base in [
        ("network", cloud.network(), {}),
        ("subnet", subnet, on_network | {"ip_version": 4, "cidr": "192.0.2.0/24"}),
        ("port", cloud.port(network), on_network),
    ]:
        for name in cloud._server.engine.kinds[kind].by_name:
            for value in NASTY:
                created = cloud.request("POST", f"{kind}s", {kind: base | {name: value}})
                updated = cloud.request("PUT", f"{kind}s/{existing['id']}", {kind: {name: value}})
                for reply in (created, updated):
                    assert reply.status < 500, (kind, name, value, reply.body)
                    if reply.status < 400:
                        assert cloud.show(kind, reply.body[kind]) == reply.body[kind]
                if created.status == 201:
                    cloud.delete(kind, created.body[kind])


@pytest.mark.parametrize("text", ["🙂" * 255, "a\nb\t\\\"'%s $x ", "\u2028\uffff"])
def test_text_is_stored_whole(cloud, text):
    profile = {text[:9]: [text, "\0", 2**100, -(2**100)]}
    port = cloud.port(None, {"binding:profile": profile}, name=text, device_id=text)
    shown = cloud.show("port", port)
    assert (shown["name"], shown["device_id"], shown["binding:profile"]) == (text, text, profile)


@pytest.mark.parametrize(
    "attributes",
    [
        {"name": "a\0"},
        {"description": "\ud800"},
        {"name": "n" * 256},
        {"mtu": 2**64},
        {"provider:segmentation_id": 2**64},
        {"admin_state_up": "maybe"},
        {"status": "DOWN"},
        {"colour": "blue"},
        {"project_id": "a", "tenant_id": "b"},
    ],
)
def test_a_bad_attribute_is_named(cloud, attributes):
    reply = cloud.request("POST", "networks", {"networks": [{}, attributes]})
    assert reply.status == 400
    assert next(iter(attributes)) in reply.message
    assert cloud.search("network") == []


@pytest.mark.parametrize(
    "body",
    [
        *(b"", b"{", b"[]", b"null", b'"network"', b"\xff\xfe\xfd", b'{"name": "bare"}'),
        *(b'{"network": []}', b'{"networks": {}}', b'{"networks": []}', b'{"networks": [1]}'),
        b'{"network": {"mtu": NaN}}',
        pytest.param(b'{"network": {"mtu": ' + b"9" * 5000 + b"}}", id="digits"),
        pytest.param(b"[" * 1_000_000, id="brackets"),
    ],
)
def test_a_malformed_body(cloud, body):
    assert cloud.request("POST", "networks", body).error == (400, "HTTPBadRequest")


def test_the_limits_hold_exactly(cloud):
    def nested(depth):
        profile = json.loads('{"a":' * (depth - 2) + "1" + "}" * (depth - 2))
        return {"port": {"network_id": network["id"], "binding:profile": profile}}

    def padded(size):
        return b'{"network": {}}'.ljust(size)

    network = cloud.network()
    assert cloud.request("POST", "ports", nested(32)).status == 201
    assert "32" in cloud.request("POST", "ports", nested(33)).message
    assert cloud.request("POST", "networks", padded(8 * 2**20)).status == 201
    assert cloud.request("POST", "networks", padded(8 * 2**20 + 1)).status == 413
    assert "1000" in cloud.request("POST", "networks", {"networks": [{}] * 1001}).message
    assert len(cloud.call("POST", "networks", {"networks": [{}] * 1000})) == 1000


@pytest.mark.parametrize("kind", ["network", "subnet", "port", "agent"])
@pytest.mark.parametrize("name", ["by-name", "%00", "%ff"])
def test_an_unknown_id_is_not_found_whatever_it_looks_like(cloud, kind, name):
    for method, body in [("GET", None), ("PUT", {kind: {}}), ("DELETE", None)]:
        reply = cloud.request(method, f"{kind}s/{name}", body)
        assert reply.error == (404, f"{kind.title()}NotFound")


def test_unknown_routes_answer_in_the_same_format(cloud):
    assert cloud.request("GET", "gadgets").error == (404, "HTTPNotFound")
    assert cloud.request("PATCH", "networks/x").error == (405, "HTTPMethodNotAllowed")
    assert re.fullmatch(
        "req-[0-9a-f-]{36}", cloud.request("GET", "x").headers["x-openstack-request-id"]
    )


def test_if_match_guards_updates_and_deletes(cloud):
    def ask(method, tag, body=None):
        return cloud.request(method, f"networks/{network['id']}", body, {"If-Match": tag})

    network, rename = cloud.network(), {"network": {"name": "new"}}
    assert ask("PUT", "revision_number=1", rename).body["network"]["revision_number"] == 2
    assert ask("PUT", "revision_number=1", rename).error == (412, "RevisionNumberConstraintFailed")
    assert ask("PUT", "*", rename).body["network"]["revision_number"] == 2
    assert ask("PUT", "revision_number=x", rename).error == (400, "BadRequest")
    cloud.subnet(network)
    assert ask("DELETE", "revision_number=2").status == 412
    assert ask("DELETE", "revision_number=3").status == 204


def test_if_match_guards_actions(cloud):
    network = cloud.network()
    tags = f"networks/{network['id']}/tags"
    for method, path in [("PUT", tags), ("POST", tags), ("PUT", f"{tags}/a"), ("DELETE", tags)]:
        stale = cloud.request(method, path, {"tags": ["a"]}, {"If-Match": "revision_number=9"})
        assert stale.error == (412, "RevisionNumberConstraintFailed")
    assert cloud.call("GET", tags) == []
    assert cloud.request("PUT", f"{tags}/a", None, {"If-Match": "revision_number=1"}).status == 201
    assert cloud.call("GET", tags) == ["a"]


def test_a_body_with_too_many_items_is_refused_before_it_is_validated(cloud):
    def answer(items):
        return cloud.request("POST", "networks", {"network": {"name": [0] * (items - 2)}})

    assert "is not a string" in answer(50_000).message
    assert "50000 items" in answer(50_001).message
    pools = [{"prefixes": ["10.0.0.0/24"] * 1000}] * 200
    assert "50000 items" in cloud.request("POST", "subnetpools", {"subnetpools": pools}).message


def test_a_collection_is_spelt_with_hyphens_or_underscores(cloud):
    group = cloud.create("security_group")
    assert cloud.call("GET", f"security-groups/{group['id']}") == group
    assert len(cloud.call("GET", f"security-group_rules?security_group_id={group['id']}")) == 2
    cloud.call("PUT", f"security_groups/{group['id']}/tags/a-b_c")
    assert cloud.show("security_group", group)["tags"] == ["a-b_c"]
    assert cloud.call("GET", "rbac_policies") == []


def test_an_extension_has_neutrons_name(cloud):
    assert cloud.call("GET", "extensions/provider")["name"] == "Provider Network"


def test_discovery(cloud):
    (version,) = cloud.call("GET", "/")
    assert version["links"][0]["href"].endswith("/v2.0/")
    assert {"networks", "subnets", "ports"} <= {
        r["collection"] for r in cloud.call("GET", "/v2.0/")
    }
    assert {"provider", "port-security"} <= {e["alias"] for e in cloud.call("GET", "extensions")}
