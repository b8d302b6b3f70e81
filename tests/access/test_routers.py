import pytest

from tests.services.routing import MISSING, Fwaas, Site


@pytest.fixture
def tenants(start_tenants):
    return start_tenants("service_plugins = router,firewall\n")


@pytest.fixture
def site(tenants):
    """Red's private network, and the admin's external one."""
    site = Site(tenants.admin)
    site.cloud, site.private = tenants.red, tenants.red.network()
    site.subnet = tenants.red.subnet(site.private, "10.0.0.0/24")
    return site


def test_a_member_routes_its_own_network_and_sees_no_service_port(tenants, site):
    red, router = tenants.red, site.router()
    floating = site.floating(port_id=red.port(site.private)["id"]).body["floatingip"]
    assert [*site.ports(router), *site.ports(floating)] == ["interface"]
    info = {"network_id": site.public["id"], "enable_snat": False}
    assert site.put("router", router, external_gateway_info=info).status == 403
    assert site.floating(floating_ip_address="203.0.113.9").status == 403
    assert site.floating(floating_ip_address=None).status == 201
    assert red.request("GET", f"routers/{router['id']}/l3-agents").status == 403
    assert not router.keys() & {"distributed", "ha"}
    red.delete("floatingip", floating)
    assert site.remove(router, subnet_id=site.subnet["id"]).status == 200
    red.delete("router", router)


def test_another_project_cannot_reach_in(tenants, site):
    blue, router, port = tenants.blue, site.router(), tenants.red.port(site.private)
    shared = tenants.admin.subnet(tenants.admin.network(shared=True))
    site.cloud, own = blue, blue.create("router")
    assert site.add(own, subnet_id=site.subnet["id"]).error == (404, "SubnetNotFound")
    assert site.add(own, port_id=port["id"]).error == (404, "PortNotFound")
    assert site.add(own, subnet_id=shared["id"]).status == 400
    assert site.remove(router, subnet_id=site.subnet["id"]).error == (404, "RouterNotFound")
    assert site.floating(port_id=port["id"]).error == (404, "PortNotFound")
    blue.subnet(network := blue.network())
    through = site.floating(port_id=blue.port(network)["id"], router_id=router["id"])
    assert through.error == (404, "RouterNotFound")


@pytest.mark.parametrize("owner", ["router_interface", "router_gateway", "floatingip"])
def test_a_device_id_does_not_tell_whether_another_project_has_that_device(tenants, site, owner):
    blue, router = tenants.blue, site.router()
    device = site.floating().body["floatingip"] if owner == "floatingip" else router
    network = blue.network()
    subnet = blue.subnet(network, "10.1.0.0/24")
    for number, device_id in enumerate((MISSING, device["id"]), 10):
        claim = {"device_id": device_id, "device_owner": f"network:{owner}"}
        port = blue.port(network, **claim)
        blue.update("port", port, fixed_ips=[{"ip_address": f"10.1.0.{number}"}], **claim)
        blue.update("subnet", subnet, dns_nameservers=[f"10.1.0.{number}"], name=device_id)
        blue.update("port", port, device_id=device_id, device_owner="")
        blue.delete("port", blue.update("port", port, **claim))
    assert tenants.red.show("router", router)["revision_number"] == router["revision_number"] + 1


def test_a_port_that_claims_to_be_a_gateway_keeps_no_network_external(tenants, site):
    network = tenants.admin.network({"router:external": True})
    tenants.admin.port(
        network, device_id=site.router()["id"], device_owner="network:router_gateway"
    )
    site.cloud = tenants.admin
    assert site.put("network", network, **{"router:external": False}).status == 200


def test_a_router_joins_a_subnet_that_is_shared_with_its_project_by_name(tenants, site):
    about = {"object_type": "network", "object_id": site.private["id"]}
    body = {"rbac_policy": about | {"action": "access_as_shared", "target_tenant": "blue"}}
    policy = tenants.red.call("POST", "rbac-policies", body)
    site.cloud, router = tenants.blue, tenants.blue.create("router")
    assert site.add(router, subnet_id=site.subnet["id"]).body["project_id"] == "blue"
    assert tenants.red.request("DELETE", f"rbac-policies/{policy['id']}").status == 409
    assert site.remove(router, subnet_id=site.subnet["id"]).status == 200


def test_a_member_attaches_only_its_own_port_with_an_address_that_it_could_get(tenants, site):
    admin, router = tenants.admin, tenants.red.create("router")
    foreign = admin.port(site.private, project_id="blue")
    assert site.add(router, port_id=foreign["id"]).error == (409, "DeviceIDNotOwnedByTenant")
    admin.subnet(shared := admin.network(shared=True), "10.1.0.0/24")
    gateway = admin.port(shared, project_id="red", fixed_ips=[{"ip_address": "10.1.0.1"}])
    assert site.add(router, port_id=gateway["id"]).error == (400, "BadRequest")
    assert site.add(router, port_id=tenants.red.port(shared)["id"]).status == 200


def test_only_an_admin_deletes_a_port_that_has_another_projects_floating_ip(tenants, site):
    site.router()
    port, site.cloud = tenants.red.port(site.private), tenants.admin
    floating = site.floating(port_id=port["id"], project_id="blue").body["floatingip"]
    assert tenants.red.request("DELETE", f"ports/{port['id']}").error == (409, "FipAssociated")
    tenants.admin.delete("port", port)
    assert tenants.blue.show("floatingip", floating)["port_id"] is None


def test_a_firewall_uses_only_what_its_project_owns_or_an_admin_has_shared(tenants, site):
    admin, red, blue = map(Fwaas, (tenants.admin, tenants.red, tenants.blue))
    interface = site.ports(site.router())["interface"]["id"]
    private, shared = red.make("rule"), admin.make("rule", shared=True)
    assert red.post("rule", shared=True).status == 403
    assert blue.post("policy", firewall_rules=[private["id"]]).status == 404
    assert blue.post("group", ports=[interface]).error == (404, "PortNotFound")
    policy = red.make("policy", firewall_rules=[private["id"], shared["id"]])
    assert blue.post("group", ingress_firewall_policy_id=policy["id"]).status == 404
    assert blue.put("rule", shared, action="allow").status == 403
    assert blue.get("rule", shared)["firewall_policy_id"] == []
    assert admin.put("rule", shared, shared=False).error == (409, "FirewallRuleInUse")
    red.make("group", ingress_firewall_policy_id=policy["id"], ports=[interface])
