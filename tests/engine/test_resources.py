"""What a third party's resource gets for nothing, and what its plugin can add."""

import pytest

from ml2core.api import ApiError, MechanismDriver, RequestContext
from ml2core.rpc.callbacks import UPDATED
from ml2core.testing import Cloud
from tests.rpc.support import Policy, old_policy_class, policy
from tests.rpc.test_pushes import listen

from .conftest import below, new_rack


def names(client, query):
    return [each["name"] for each in client.search("rack", query)]


def test_a_resource_is_listed_filtered_tagged_and_paged(tenants):
    red = tenants.red
    [index] = [each for each in red.call("GET", "") if each["name"] == "rack"]
    assert index["links"][0]["href"].endswith("/v2.0/racks")
    assert red.call("GET", "extensions/racks")["description"] == "Racks, and what is in them"
    bulk = [{"name": name, "height": n, "labels": [name]} for n, name in enumerate("abcde")]
    a, b, *_ = red.call("POST", "racks", {"racks": bulk})
    red.call("PUT", f"racks/{b['id']}/tags/cold")
    assert names(red, "height=2") == names(red, "labels=c") == ["c"]
    assert names(red, "tags=cold") == ["b"]
    order = "sort_key=height&sort_dir=asc&limit=2"
    assert names(red, f"{order}&marker={a['id']}") == ["b", "c"]
    assert names(red, f"{order}&not-tags=cold") == ["a", "c"]
    assert red.request("GET", "racks?heigth=1").status == 400
    red.delete("rack", b)
    assert red.request("GET", f"racks/{b['id']}").error == (404, "RackNotFound")


def test_the_index_links_to_a_collection_that_has_a_path_of_its_own(cloud):
    links = {each["name"]: each["links"][0]["href"] for each in cloud.call("GET", "")}
    assert links["security_group"].endswith("/v2.0/security-groups")


def test_if_match_guards_updates_actions_and_deletes(tenants):
    red, rack = tenants.red, new_rack(tenants.red)
    steps = [("PUT", rack, {"rack": {"name": "a"}}), ("PUT", f"{rack}/grow", None)]
    for revision, step in enumerate([*steps, ("DELETE", rack, None)], 1):
        assert red.call("GET", rack)["revision_number"] == revision
        assert red.request(*step, {"If-Match": "revision_number=9"}).status == 412
        assert red.request(*step, {"If-Match": f"revision_number={revision}"}).status < 300


@pytest.mark.parametrize("wrong", [{"serial": "x" * 9}, {"height": 2**31}, {"height": "tall"}])
def test_a_value_that_its_column_cannot_hold_is_refused(tenants, wrong):
    reply = tenants.red.request("POST", "racks", {"rack": wrong})
    assert reply.status == 400
    assert f"Invalid input for {next(iter(wrong))}" in reply.message


def test_a_unique_column_gives_a_conflict_and_the_bulk_stores_nothing(tenants):
    reply = tenants.red.request("POST", "racks", {"racks": [{"serial": "a"}, {"serial": "a"}]})
    assert reply.status == 409
    assert tenants.red.search("rack") == []


def test_a_hook_that_alters_a_default_list_alters_one_resource(tenants):
    def work(write):
        rack = write.new_document("rack", {})
        rack["labels"].append("mine")
        write.add("rack", [rack])

    tenants.cloud.core.store.write(RequestContext(), work)
    assert tenants.red.create("rack")["labels"] == []


def test_the_plugins_rules_are_in_the_policy(tenants):
    red, rack = tenants.red, new_rack(tenants.red)
    assert "row" not in red.call("GET", rack)
    assert red.request("PUT", rack, {"rack": {"row": "7"}}).status == 403
    assert red.request("GET", "racks?row=7").status == 403
    assert tenants.admin.call("PUT", rack, {"rack": {"row": "7"}})["row"] == "7"
    assert tenants.user("red", "reader").request("PUT", f"{rack}/grow").status == 403
    assert red.call("PUT", f"{rack}/grow") == {"height": 43}
    renumber = "PUT", rack, {"rack": {"serial": "1"}}
    assert red.request(*renumber).status == 403
    assert tenants.user("red", "manager").request(*renumber).status == 200


def test_an_operator_overrides_the_plugins_rules(start_racks, tmp_path):
    (tmp_path / "rules.yaml").write_text('"grow": "rule:admin_only"')
    red = start_racks(f"[oslo_policy]\npolicy_file = {tmp_path}/rules.yaml").red
    assert red.request("PUT", f"{new_rack(red)}/grow").status == 403


def test_quotas_come_from_the_plugins_option_and_from_the_api(start_racks):
    tenants = start_racks("[quotas]\nquota_rack = 1")
    red, rack = tenants.red, new_rack(tenants.red)
    assert red.request("POST", "racks", {"rack": {}}).error == (409, "OverQuota")
    tenants.blue.create("rack")
    tenants.admin.call("PUT", "quotas/red", {"quota": {"rack": 2, "slot": 1, "rack_label": 1}})
    reply = red.request("POST", "racks", {"rack": {"labels": ["a", "b"]}})
    assert reply.message == "The rack has too many labels."
    red.create("rack")
    below(red, rack, "slot")
    assert red.request("POST", f"{rack}/slots", {"slot": {}}).error == (409, "OverQuota")
    assert red.call("GET", "quotas/red/details")["rack"] == {"limit": 2, "used": 2, "reserved": 0}


def test_an_attribute_on_ports_holds_what_it_refers_to(tenants):
    red, rack = tenants.red, tenants.red.create("rack")
    plain, port = red.port(), red.port(rack_id=rack["id"])
    assert plain["rack_id"] is None
    assert red.search("port", f"rack_id={rack['id']}") == [port]
    reply = red.request("DELETE", f"racks/{rack['id']}")
    assert (reply.error, port["id"] in reply.message) == ((409, "RackInUse"), True)
    red.update("port", port, rack_id=None)
    red.delete("rack", rack)


def test_a_plugin_vetoes_the_change_of_a_network(tenants):
    red, network = tenants.red, tenants.red.network()
    rack = red.create("rack", network_id=network["id"])
    off = "PUT", f"networks/{network['id']}", {"network": {"admin_state_up": False}}
    assert red.request(*off).error == (409, "RackOnline")
    assert red.show("network", network) == network
    red.delete("rack", rack)
    assert red.request(*off).status == 200


def test_a_port_of_its_own_comes_and_goes_with_the_resource(tenants):
    red, network = tenants.red, tenants.red.network()
    red.subnet(network)
    rack = red.create("rack", network_id=network["id"], serial="a")
    twin = {"rack": {"network_id": network["id"], "serial": "a"}}
    assert red.request("POST", "racks", twin).status == 409
    [port] = red.search("port")
    assert (port["id"], len(port["fixed_ips"])) == (rack["console_port_id"], 1)
    assert red.request("DELETE", f"ports/{port['id']}").error == (409, "PortInUse")
    red.delete("rack", rack)
    assert red.search("port") == []


@pytest.mark.parametrize(
    ("values", "complaint"),
    [
        ({"network_id": ...}, "Required attribute 'network_id'"),
        ({"network_id": None}, "Invalid input for network_id"),
        ({"network_id": "00000000-0000-4000-8000-000000000001"}, "could not be found"),
        ({"device_ownr": "x"}, "Did you mean 'device_owner'?"),
        ({"mac_address": "x"}, "Invalid input for mac_address"),
        ({"fixed_ips": [{"ip_address": "203.0.113.9"}]}, "fixed_ips needs a subnet"),
    ],
)
def test_a_bad_port_of_its_own_gets_a_clear_error(cloud, values, complaint):
    request = {"network_id": cloud.network()["id"]} | values
    request = {name: value for name, value in request.items() if value is not ...}
    with pytest.raises(ApiError) as caught:
        cloud.core.store.write(RequestContext(), lambda write: write.create("port", [request]))
    assert caught.value.status < 500
    assert complaint in caught.value.message


def test_a_recipient_hears_in_order_of_what_was_committed(tenants):
    red, inventory = tenants.red, tenants.cloud.driver("racks").inventory
    rack = red.create("rack", name="a", serial="1")
    assert red.request("POST", "racks", {"rack": {"serial": "1"}}).status == 409
    red.delete("rack", red.update("rack", rack, name="b"))
    assert inventory.heard == []
    tenants.cloud.drain()
    assert inventory.heard == [("create", "a"), ("update", "b"), ("delete", "b")]


def test_a_driver_hears_of_a_third_partys_kinds_in_the_order_of_their_references(start_racks):
    heard = []

    class Controller(MechanismDriver):
        deferred = True

    for hook in ("create_rack", "create_slot", "delete_slot", "delete_rack"):
        setattr(Controller, f"{hook}_postcommit", lambda self, context, h=hook: heard.append(h))
    tenants = start_racks(controller=Controller())
    below(tenants.red, rack := new_rack(tenants.red), "slot")
    tenants.red.call("DELETE", rack)
    tenants.cloud.drain()
    assert heard == ["create_rack", "create_slot", "delete_slot", "delete_rack"]


def test_agents_that_report_elsewhere_get_their_version(tmp_path):
    with Cloud(tmp_path) as cloud:
        producer = cloud.core.producer
        producer.register_resource_class(Policy)
        producer.add_consumers(lambda: [{"Policy": "1.1"}])
        calls = listen(cloud, old_policy_class("1.1"))
        producer.push([policy()], UPDATED)
        cloud.drain()
        [(_, _, [pushed], _)] = calls.wait_for(1)
    assert (pushed.VERSION, len(pushed.rules)) == ("1.1", 2)
