import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from ml2core.api import MechanismDriver


def limit(tenants, user, **quota):
    return tenants.admin.request("PUT", f"quotas/{user.project_id}", {"quota": quota})


def test_32_clients_racing_for_a_quota_of_10_get_exactly_10(start_tenants):
    servers = [start_tenants(), start_tenants()]
    limit(servers[0], servers[0].red, port=10)
    # On networks of their own, so that only the quota's lock can keep them in line.
    networks = [servers[0].red.network() for _ in range(32)]

    def create(number):
        body = {"port": {"network_id": networks[number]["id"]}}
        return servers[number % 2].red.request("POST", "ports", body).error

    with ThreadPoolExecutor(32) as clients:
        answers = sorted(clients.map(create, range(32)))
    assert answers == [(201, "")] * 10 + [(409, "OverQuota")] * 22


def test_a_bulk_fits_whole_or_not_at_all_and_a_delete_makes_room(start_tenants):
    tenants = start_tenants("[quotas]\nquota_network = 2")
    red, three = tenants.red, {"networks": [{}] * 3}
    assert red.request("POST", "networks", three).error == (409, "OverQuota")
    first, _ = red.network(), red.network()
    for_red = {"network": {"project_id": red.project_id}}
    assert tenants.admin.request("POST", "networks", for_red).error == (409, "OverQuota")
    tenants.blue.network()
    red.delete("network", first)
    red.network()


def test_the_room_that_is_left_follows_every_change_of_a_limit(start_tenants):
    def fill(tenants):
        while tenants.red.request("POST", "networks", {"network": {}}).status == 201:
            pass
        return len(tenants.red.search("network"))

    roomy, tight = (start_tenants(f"[quotas]\nquota_network = {n}") for n in (50, 2))
    roomy.red.network()
    assert fill(tight) == 2
    roomy.red.network()
    limit(roomy, roomy.red, network=4)
    assert fill(roomy) == 4
    limit(roomy, roomy.red, network=-1)
    tight.red.network()
    roomy.admin.call("DELETE", f"quotas/{roomy.red.project_id}")
    assert fill(tight) == 5


def test_a_limit_that_is_deleted_while_its_service_is_off_leaves_no_room(start_tenants):
    with_routers = start_tenants("[DEFAULT]\nservice_plugins = router\n[quotas]\nquota_router = 1")
    red = with_routers.red
    limit(with_routers, red, router=9)
    red.create("router")
    without = start_tenants("[DEFAULT]\nservice_plugins =")
    assert "router" not in without.admin.call("GET", f"quotas/{red.project_id}")
    without.admin.call("DELETE", f"quotas/{red.project_id}")
    assert red.request("POST", "routers", {"router": {}}).error == (409, "OverQuota")


def test_what_the_server_makes_itself_takes_room(start_tenants):
    tenants = start_tenants("[DEFAULT]\nservice_plugins = router\n[quotas]\nquota_port = 2")
    red = tenants.red
    subnet = red.subnet(network := red.network())
    red.port(network)
    interface = f"routers/{red.create('router')['id']}/add_router_interface"
    red.call("PUT", interface, {"subnet_id": subnet["id"]})
    body = {"port": {"network_id": network["id"]}}
    assert red.request("POST", "ports", body).error == (409, "OverQuota")


def test_the_quota_api(tenants):
    red, admin, path = tenants.red, tenants.admin, f"quotas/{tenants.red.project_id}"
    assert (red.call("GET", path)["port"], admin.call("GET", "quotas")) == (500, [])
    red.network()
    assert limit(tenants, red, network="7").body["quota"]["network"] == 7
    assert [quota["project_id"] for quota in admin.call("GET", "quotas")] == [red.project_id]
    assert red.call("GET", f"{path}/details.json")["network"] == {
        "limit": 7,
        "used": 1,
        "reserved": 0,
    }
    assert red.call("GET", f"{path}/default")["network"] == 100
    assert red.request("PUT", path, {"quota": {"network": -1}}).status == 403
    assert tenants.blue.request("GET", path).status == red.request("GET", "quotas").status == 403
    for bad in ({"gadget": 1}, {"port": -2}, {"port": 2**31}, {"network": 0}):
        assert limit(tenants, red, **bad).status == 400
    assert limit(tenants, red, network=0, force=True).status == 200
    admin.call("DELETE", path)
    assert admin.request("DELETE", path).error == (404, "TenantQuotaNotFound")
    assert red.call("GET", path)["network"] == 100


def test_without_authentication_only_a_limit_that_was_set_holds(cloud):
    assert set(cloud.call("GET", "quotas/p").values()) == {-1}
    cloud.call("PUT", "quotas/p", {"quota": {"network": 0}})
    assert cloud.request("POST", "networks", {"network": {"project_id": "p"}}).status == 409


def test_a_new_security_group_needs_room_for_its_two_rules(start_tenants):
    red = start_tenants("[quotas]\nquota_security_group_rule = 7").red
    # The default group has four.
    red.call("POST", "security-groups", {"security_group": {}})
    assert red.request("POST", "security-groups", {"security_group": {}}).error[1] == "OverQuota"
    assert len(red.call("GET", "security-groups")) == 2


def test_a_member_learns_its_project(tenants):
    assert tenants.red.call("GET", "quotas/tenant") == {"tenant_id": "red"}
    assert tenants.red.call("GET", "quotas/project") == {"project_id": "red"}


def test_a_slow_precommit_hook_does_not_hold_up_its_project(start_tenants, database):
    if database.name == "sqlite":
        pytest.skip("SQLite has one writer at a time")
    entered, finish = threading.Event(), threading.Event()

    class Slow(MechanismDriver):
        def create_port_precommit(self, context):
            if context.current["name"] == "slow":
                entered.set()
                assert finish.wait(20)

    red = start_tenants(slow=Slow()).red
    networks = red.network(), red.network()
    with ThreadPoolExecutor(1) as background:
        slow = background.submit(red.port, networks[0], name="slow")
        assert entered.wait(20)
        red.port(networks[1])
        finish.set()
        assert slow.result()["name"] == "slow"
