import pytest

from tests.services.routing import Fwaas, Site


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
    assert red.request("GET", f"routers/{router['id']}/l3-agents").status == 403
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
    claim = {"device_id": router["id"], "device_owner": "network:router_interface"}
    assert site.put("port", blue.port(), **claim).error == (409, "DeviceIDNotOwnedByTenant")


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
