import pytest

from ml2core.access import defaults
from ml2core.api import Attribute, ConfigError, ExtensionDriver, parsers, rules
from tests.statements import counting

DENIED = (403, "PolicyNotAuthorized")


def post(user, kind, attributes=(), **more):
    return user.request("POST", f"{kind}s", {kind: dict(attributes) | more})


def put(user, kind, resource, attributes=(), **more):
    return user.request("PUT", f"{kind}s/{resource['id']}", {kind: dict(attributes) | more})


def ids(resources):
    return {resource["id"] for resource in resources}


def test_another_projects_resources_are_in_no_list_filter_or_page(tenants):
    port = tenants.red.port()
    network = tenants.red.show("network", {"id": port["network_id"]})
    for kind in ("network", "subnet", "port"):
        assert len(tenants.red.search(kind)) == len(tenants.admin.search(kind)) == 1
        assert tenants.blue.search(kind) == []
        assert tenants.blue.search(kind, f"project_id={tenants.red.project_id}") == []
    assert tenants.blue.request("GET", f"networks?limit=1&marker={network['id']}").status == 404
    assert tenants.blue.search("agent") == []


@pytest.mark.parametrize("spell", [str, str.upper, lambda uuid: uuid.replace("-", "")])
def test_naming_another_projects_id_is_like_naming_none(tenants, spell):
    theirs, mine, blue = tenants.red.port(), tenants.blue.port(), tenants.blue
    network, group = spell(theirs["network_id"]), spell(theirs["security_groups"][0])
    subnet = [{"subnet_id": spell(theirs["fixed_ips"][0]["subnet_id"])}]
    rule = {"security_group_id": mine["security_groups"][0], "direction": "ingress"}

    def post_rule(**more):
        return blue.request("POST", "security-group-rules", {"security_group_rule": rule | more})

    assert [
        post(blue, "port", network_id=network).error,
        post(blue, "subnet", network_id=network, cidr="10.0.0.0/24", ip_version=4).error,
        post(blue, "port", network_id=mine["network_id"], fixed_ips=subnet).error,
        put(blue, "port", mine, fixed_ips=subnet).error,
        post(blue, "port", network_id=mine["network_id"], security_groups=[group]).error,
        put(blue, "port", mine, security_groups=[group]).error,
        post_rule(remote_group_id=group).error,
        post_rule(security_group_id=group).error,
    ] == [
        (404, f"{title}NotFound")
        for title in ["Network"] * 2 + ["Subnet"] * 2 + ["SecurityGroup"] * 4
    ]


def test_a_shared_network_takes_guests_but_no_impostors(tenants):
    owner, guest = tenants.red, tenants.blue
    network = tenants.admin.network(shared=True, project_id=owner.project_id)
    subnet = owner.subnet(network)
    assert ids(guest.search("subnet")) == {subnet["id"]}
    port = guest.port(network, fixed_ips=[{"subnet_id": subnet["id"]}], device_owner="compute:nova")
    neighbour = owner.port(network)
    assert ids(guest.search("port")) == {port["id"]}
    assert ids(owner.search("port")) == {port["id"], neighbour["id"]}

    for claim in [
        {"device_owner": "network:dhcp"},
        {"device_owner": "network:router_interface"},
        {"mac_address": "02:00:00:00:00:01"},
        {"fixed_ips": [{"ip_address": "192.0.2.1"}]},
        {"allowed_address_pairs": [{"ip_address": "192.0.2.1"}]},
        {"port_security_enabled": False},
    ]:
        assert post(guest, "port", claim, network_id=network["id"]).error == DENIED
        assert put(guest, "port", port, claim).error == DENIED
    assert put(guest, "network", network, name="mine").error == DENIED
    assert guest.request("DELETE", f"subnets/{subnet['id']}").error == DENIED
    assert (
        post(guest, "subnet", network_id=network["id"], cidr="10.0.0.0/8", ip_version=4).error
        == DENIED
    )
    assert put(owner, "port", port, name="yours").error == DENIED
    assert owner.request("DELETE", f"ports/{port['id']}").error == DENIED
    owner.delete("port", guest.update("port", port, device_owner=""))


def test_an_external_network_is_seen_but_not_joined(tenants):
    network = tenants.admin.network({"router:external": True})
    assert ids(tenants.red.search("network")) == {network["id"]}
    assert post(tenants.red, "port", network_id=network["id"]).error == DENIED


def test_a_port_that_an_admin_put_on_a_private_network_is_still_its_owners(tenants):
    tenants.admin.subnet(network := tenants.admin.network())
    port = tenants.admin.port(network, project_id=tenants.red.project_id)
    assert tenants.red.update("port", port, name="mine")["name"] == "mine"
    tenants.red.delete("port", port)


def test_provider_and_binding_attributes_are_for_admins_and_services(tenants):
    red = tenants.red
    port = red.port()
    network = red.show("network", {"id": port["network_id"]})
    assert not [key for key in network if key.startswith("provider:")]
    assert [key for key in red.search("port")[0] if key.startswith("binding:")] == [
        "binding:vnic_type"
    ]
    assert "provider:network_type" in tenants.admin.show("network", network)
    for attributes in (
        {"provider:network_type": "local"},
        {"shared": True},
        {"router:external": 1},
    ):
        assert post(red, "network", attributes).error == DENIED
    assert post(red, "network", shared="false").status == 201
    assert post(red, "network", project_id=tenants.blue.project_id).status == 400
    assert put(red, "port", port, {"binding:host_id": "h1"}).error == DENIED
    assert red.request("GET", "networks?provider:segmentation_id=1").error == DENIED
    assert red.request("GET", "ports?sort_key=binding:host_id&sort_dir=asc").error == DENIED
    bound = tenants.user("nova", "service").update("port", port, {"binding:host_id": "h1"})
    assert bound["binding:vif_type"] == "binding_failed"


@pytest.mark.parametrize("owner", ["compute:nova", "baremetal:none", "manila:share"])
def test_a_member_deletes_a_port_in_use_only_through_a_service(tenants, owner):
    path = f"ports/{tenants.red.port(device_owner=owner)['id']}"

    def delete(user, service_token=""):
        return user.request("DELETE", path, None, {"X-Service-Token": service_token}).status

    assert "Ask the service that uses it" in tenants.red.request("DELETE", path).message
    assert delete(tenants.red) == delete(tenants.red, "blue member") == 403
    assert delete(tenants.user("red", "reader"), "nova service") == 403
    assert delete(tenants.blue, "nova service") == 404
    assert delete(tenants.red, "nova service") == 204
    tenants.admin.delete("port", tenants.red.port(device_owner=owner))


def test_an_override_may_name_neutrons_helper_rules(start_tenants, tmp_path):
    policy = tmp_path / "policy.yaml"
    policy.write_text(
        '"delete_port": "rule:service_api or (rule:owner and not rule:compute_device)"\n'
        '"get_subnet": "rule:owner or rule:external_network"\n'
    )
    tenants = start_tenants(f"[oslo_policy]\npolicy_file = {policy}")
    port = tenants.red.port(device_owner="compute:nova")
    assert tenants.red.request("DELETE", f"ports/{port['id']}").error == DENIED
    tenants.user("nova", "service").delete("port", port)


def test_a_guest_cannot_override_what_its_port_inherits_by_naming_the_default(tenants):
    network = tenants.admin.network(shared=True, port_security_enabled=False)
    port = {"network_id": network["id"], "port_security_enabled": True}
    assert post(tenants.red, "port", port).error == DENIED


def test_a_members_list_costs_the_same_however_long(tenants):
    network, costs = tenants.red.network(), []
    for count in (2, 200):
        tenants.red.call("POST", "ports", {"ports": [{"network_id": network["id"]}] * count})
        with counting(tenants.cloud) as statements:
            tenants.red.search("port")
        costs.append(len(statements))
    assert costs == [1, 1]


class Badge(ExtensionDriver):
    attributes = {
        "network": [
            Attribute("vip", parsers.boolean, default=False, write_rule=rules.ADMIN),
            Attribute("cost", default=3, read_rule=rules.ADMIN),
            Attribute("colour", parsers.text(), default=""),
        ]
    }

    def extend_network_dict(self, session, base_model, result):
        result["undeclared"] = "secret"


def test_an_extensions_attributes_get_policy_and_operators_override_it(start_tenants, tmp_path):
    policy = tmp_path / "policy.yaml"
    policy.write_text(
        '"create_network:shared": "role:member"\n'
        '"update_network:colour": "not field:networks:colour=gold"\n'
        '"get_port": "rule:admin_only"\n'
        '"get_network:undeclared": "rule:admin_only"\n'
    )
    ini = f"[ml2]\nextension_drivers = badge\n[oslo_policy]\npolicy_file = {policy}"
    red = start_tenants(ini, badge=Badge()).red
    assert post(red, "network", vip=True).error == DENIED
    network = red.network(shared=True, colour="red")
    assert (network["vip"], network.keys() & {"cost", "undeclared"}) == (False, set())
    assert put(red, "network", network, colour="gold").error == DENIED
    assert put(red, "network", network, colour="blue").status == 200
    port = red.port(network)
    assert (red.search("port"), red.request("GET", f"ports/{port['id']}").status) == ([], 404)


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        (None, "does not exist"),
        ("a: [", "cannot be read"),
        ("- a", "of the form"),
        ('"get_port": "role:a or"', "malformed"),
        ('"get_port": "rule:typo"', "no known rule"),
    ],
)
def test_a_bad_policy_file_stops_the_start(start_tenants, tmp_path, text, complaint):
    if text:
        (tmp_path / "policy.yaml").write_text(text)
    with pytest.raises(ConfigError, match=complaint):
        start_tenants(f"[oslo_policy]\npolicy_file = {tmp_path}/policy.yaml")


def test_the_sample_policy_with_every_line_turned_on_loads(start_tenants, tenants, tmp_path):
    text = defaults.sample(tenants.cloud._server.plugin)
    assert '#"create_network:shared": "rule:admin_only"' in text
    (tmp_path / "policy.yaml").write_text(text.replace('#"', '"'))
    again = start_tenants(f"[oslo_policy]\npolicy_file = {tmp_path}/policy.yaml")
    assert post(again.red, "network", shared=True).error == DENIED


def test_a_list_reads_its_parents_together(tenants):
    def cost(more):
        for _ in range(more):
            tenants.admin.subnet(tenants.admin.network(shared=True))
            tenants.red.call("POST", "security-groups", {"security_group": {}})
        with counting(tenants.cloud) as statements:
            lists = [tenants.red.call("GET", path) for path in ("subnets", "security-group-rules")]
        return [len(each) for each in lists], len(statements)

    tenants.admin.subnet(tenants.admin.network())
    (few, before), (many, after) = cost(2), cost(3)
    assert (few, many, after) == ([2, 8], [5, 14], before)
