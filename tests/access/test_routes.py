"""Every route and method, tried by everybody who must be kept out. A new route joins by itself."""

import re
import uuid

import pytest

from tests.access.conftest import User

EVERYTHING = """
[DEFAULT]
service_plugins = router,qos
[ml2]
extension_drivers = port_security,qos
"""
PUBLIC = {"/", "/healthcheck", "/metrics"}
# These say nothing about any project.
OPEN_TO_ALL_USERS = re.compile(
    r"/v2\.0(/extensions.*|/qos/rule-types.*|/service-providers|/default-security-group-rules.*)?"
)


def populate(tenants):
    """One resource of each kind, of project red. Returns them by kind, and the bodies used."""
    admin, owner = tenants.admin, {"project_id": tenants.red.project_id}
    resources = tenants.cloud._server.engine.kinds
    made, bodies = {}, {}

    def make(kind, path=None, **body):
        bodies[kind] = {kind: body}
        own = owner if "project_id" in resources[kind].by_name else {}
        path = path or resources[kind].resource.path or resources[kind].collection
        made[kind] = admin.call("POST", path, {kind: body | own})
        return made[kind]["id"]

    admin.subnet(outside := admin.network({"router:external": True}), "203.0.113.0/24")
    network = make("network")
    make("subnet", network_id=network, cidr="10.0.0.0/24", ip_version=4)
    make("port", network_id=network)
    make("subnetpool", prefixes=["10.8.0.0/16"])
    share = {"action": "access_as_shared", "target_tenant": "green"}
    make("rbac_policy", object_type="network", object_id=network, **share)
    make("security_group_rule", security_group_id=make("security_group"), direction="ingress")
    make("address_group")
    make("default_security_group_rule", direction="ingress", used_in_non_default_sg=False)
    make("router")
    make("floatingip", floating_network_id=outside["id"])
    rules = f"qos/policies/{make('policy')}"
    make("bandwidth_limit_rule", f"{rules}/bandwidth_limit_rules", max_kbps=9)
    make("dscp_marking_rule", f"{rules}/dscp_marking_rules", dscp_mark=8)
    make("minimum_bandwidth_rule", f"{rules}/minimum_bandwidth_rules", min_kbps=9)
    make("minimum_packet_rate_rule", f"{rules}/minimum_packet_rate_rules", min_kpps=9)
    tenants.cloud.heartbeat("h1")
    (made["agent"],), bodies["agent"] = admin.search("agent"), {"agent": {}}
    assert set(made) == set(resources), "a new resource needs a line above"
    return made, bodies


def requests(tenants, made, bodies):
    """Yields the method, template, path and body of each route, aimed at red's resources."""
    plugin, app = tenants.cloud._server.plugin, tenants.cloud._server.app
    resources = [kind.resource for kind in plugin.engine.kinds.values()]
    by_path = {f"/v2.0/{r.path or r.collection}": r.name for r in resources}
    by_path |= {f"/v2.0/{p}": r.name for r in resources for p in r.action_paths}
    by_path = {re.sub(r"\{\w+\}", "{}", path): kind for path, kind in by_path.items()}
    for route in app._routes.values():
        path, shape, kind = "", "", None
        for part in route.template.split("/")[1:]:
            field = part.startswith("{")
            value = made[by_path[shape]]["id"] if field and shape in by_path else None
            value = tenants.red.project_id if part == "{project_id}" else value
            path += f"/{value or uuid.uuid4() if field else part}"
            shape += "/{}" if field else f"/{part}"
            kind = by_path.get(shape, kind)
        for method in route.methods:
            body = bodies[kind] if method == "POST" and shape in by_path else {kind: {}, "tags": []}
            yield method, route.template, path, body if method in ("POST", "PUT") else None


@pytest.fixture
def tenants(start_tenants):
    return start_tenants(EVERYTHING)


def test_every_route_has_a_rule(tenants):
    plugin, policy = tenants.cloud._server.plugin, tenants.cloud._server.app.gate.policy
    actions = [*plugin.actions, *(a for each in plugin.engine.kinds.values() for a in each.actions)]
    assert [action.path for action in actions if action.rule not in policy] == []


def test_every_route_keeps_out_strangers_readers_and_other_projects(tenants):
    made, bodies = populate(tenants)
    everything = list(requests(tenants, made, bodies))
    lists = [
        path for method, template, path, _ in everything if method == "GET" and path not in PUBLIC
    ]
    before = [
        tenants.admin.request("GET", path).body for path in lists if "security-group" not in path
    ]
    strangers = [User(tenants.cloud, None, token) for token in (None, "forged")]
    reader, neighbour = tenants.user("red", "reader"), tenants.blue
    secrets = {each["id"] for kind, each in made.items() if kind != "default_security_group_rule"}

    assert len(everything) > 100
    for method, template, path, body in everything:
        if path in PUBLIC:
            continue
        for stranger in strangers:
            assert stranger.request(method, path, body).status == 401, (method, template)
        if method != "GET":
            assert reader.request(method, path, body).status in (403, 404), (method, template)
        reply = neighbour.request(method, path, body)
        named = {secret for secret in secrets if secret in f"{path}{body}"}
        assert not [each for each in secrets - named if each in str(reply.body)], (method, template)
        if named or ("{" in template and not OPEN_TO_ALL_USERS.fullmatch(template)):
            assert reply.status in (403, 404), (method, template, reply.body)
        elif method == "POST" and reply.status == 201:
            (own,) = reply.body.values()
            tenants.admin.call("DELETE", f"{path}/{own['id']}")
    after = [
        tenants.admin.request("GET", path).body for path in lists if "security-group" not in path
    ]
    assert after == before


def test_a_reader_sees_all_of_its_project(tenants):
    made, bodies = populate(tenants)
    reader, secrets = tenants.user("red", "reader"), {each["id"] for each in made.values()}
    seen = set()
    for method, template, path, _ in requests(tenants, made, bodies):
        if method == "GET" and template.endswith("{id}") and "/agents/" not in template:
            seen.add(reader.call("GET", path)["id"])
    assert seen == secrets - {made["agent"]["id"]}
