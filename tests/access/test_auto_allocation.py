from concurrent.futures import ThreadPoolExecutor

import pytest

INI = "[DEFAULT]\nservice_plugins = router\n"
PATH = "auto-allocated-topology/red"
DEFAULT = {"router:external": True, "is_default": True}


def prepare(admin, outside="203.0.113.0/24"):
    admin.subnet(public := admin.network(DEFAULT), outside)
    for prefix, length in (("10.8.0.0/16", 24), ("2001:db8::/48", 64)):
        pool = {"prefixes": [prefix], "default_prefixlen": length}
        admin.create("subnetpool", **pool, is_default=True, shared=True)
    return public


def counts(tenants):
    kinds = ("network", "subnet", "router", "port")
    return [len(tenants.admin.search(kind, "project_id=red")) for kind in kinds]


@pytest.fixture
def tenants(start_tenants):
    return start_tenants(INI)


def test_a_project_gets_one_network_that_leads_outside_until_it_deletes_it(tenants):
    public, red = prepare(tenants.admin), tenants.red
    assert red.call("GET", f"{PATH}?fields=dry-run")["id"] == "dry-run=pass"
    assert counts(tenants) == [0, 0, 0, 0]

    topology = red.call("GET", PATH)
    assert red.call("GET", "auto-allocated-topology/None") == topology
    assert tenants.admin.call("GET", PATH) == topology
    network, (router,) = red.call("GET", f"networks/{topology['id']}"), red.search("router")
    assert (network["name"], network["admin_state_up"]) == ("auto_allocated_network", True)
    assert router["external_gateway_info"]["network_id"] == public["id"]
    ports = red.search("port", f"device_id={router['id']}")
    assert {port["fixed_ips"][0]["subnet_id"] for port in ports} == set(network["subnets"])
    assert counts(tenants) == [1, 2, 1, 2]

    vm = red.port(network)
    assert red.request("DELETE", PATH).status == 409
    assert counts(tenants) == [1, 2, 1, 3]
    red.delete("port", vm)
    assert [red.request("DELETE", PATH).status for _ in range(2)] == [204, 204]
    assert counts(tenants) == [0, 0, 0, 0]


def test_what_is_missing_is_a_conflict_that_names_it(tenants, start_tenants):
    def refusals(user):
        replies = [user.request("GET", PATH + query) for query in ("", "?fields=dry-run")]
        assert [reply.status for reply in replies] == [409, 409]
        return str(replies[0].body)

    assert "router:external" in refusals(tenants.red)
    tenants.admin.network(DEFAULT)
    assert "subnetpools" in refusals(tenants.red)
    assert "service_plugins" in refusals(start_tenants().red)
    assert tenants.red.request("GET", f"{PATH}?fields=id").status == 400


def test_a_failure_leaves_nothing(tenants):
    prepare(tenants.admin, outside="10.8.0.0/16")
    reply = tenants.red.request("GET", PATH)
    assert (reply.status, "overlaps" in str(reply.body)) == (409, True)
    assert counts(tenants) == [0, 0, 0, 0]


def test_others_are_kept_out(tenants):
    prepare(tenants.admin)
    assert [tenants.blue.request(verb, PATH).status for verb in ("GET", "DELETE")] == [403, 403]
    reader = tenants.user("red", "reader")
    assert reader.request("DELETE", "auto-allocated-topology/None").status == 403


def test_a_network_that_was_deleted_by_hand_is_made_again_behind_the_same_router(tenants):
    prepare(tenants.admin)
    red = tenants.red
    first, (router,) = red.call("GET", PATH), red.search("router")
    for port in red.search("port"):
        red.request(
            "PUT", f"routers/{router['id']}/remove_router_interface", {"port_id": port["id"]}
        )
    red.delete("network", first)
    assert red.call("GET", PATH)["id"] != first["id"]
    assert counts(tenants) == [1, 2, 1, 2]


def test_only_one_external_network_is_the_default(tenants):
    admin = tenants.admin
    first, inside = admin.network(DEFAULT), admin.network(is_default=True)
    assert admin.update("network", first, is_default=True, name="still")["is_default"]
    for request in (("POST", "networks"), ("PUT", f"networks/{inside['id']}")):
        reply = admin.request(*request, {"network": DEFAULT})
        assert reply.body["NeutronError"]["type"] == "DefaultExternalNetworkExists"
    admin.update("network", first, is_default=False)
    assert admin.request("POST", "networks", {"networks": [DEFAULT] * 2}).status == 409
    admin.network(DEFAULT)


def test_clients_that_race_on_two_servers_get_the_same_network(start_tenants):
    servers = [start_tenants(INI) for _ in range(2)] * 3
    prepare(servers[0].admin)
    with ThreadPoolExecutor(6) as threads:
        ids = set(threads.map(lambda each: each.red.call("GET", PATH)["id"], servers))
    assert (len(ids), counts(servers[0])) == (1, [1, 2, 1, 2])
