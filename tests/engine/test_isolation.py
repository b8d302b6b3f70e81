"""Another project cannot see, change, refer to or learn of a third party's resource."""

import json
import uuid

from .conftest import share


def test_another_projects_id_is_answered_like_one_that_does_not_exist(tenants):
    blue, rack = tenants.blue, tenants.red.create("rack", name="secret")
    network, port = blue.network(), blue.port()

    def answers(id):
        path, grant = f"racks/{id}", {"action": "access_as_shared", "target_tenant": "blue"}
        grant |= {"object_type": "rack", "object_id": id}
        replies = [
            blue.request("GET", path),
            blue.request("PUT", path, {"rack": {"name": "mine"}}),
            blue.request("PUT", path, {"rack": {}}, {"If-Match": "revision_number=9"}),
            blue.request("DELETE", path),
            blue.request("PUT", f"{path}/grow"),
            blue.request("GET", f"{path}/tags"),
            blue.request("PUT", f"{path}/tags/a"),
            blue.request("GET", f"racks?limit=1&marker={id}"),
            blue.request("POST", "ports", {"port": {"network_id": network["id"], "rack_id": id}}),
            blue.request("PUT", f"ports/{port['id']}", {"port": {"rack_id": id}}),
            blue.request("POST", "rbac-policies", {"rbac_policy": grant}),
        ]
        assert {reply.status for reply in replies} == {404}
        return json.dumps([reply.body for reply in replies]).replace(id, "")

    assert answers(rack["id"]) == answers(str(uuid.uuid4()))
    assert tenants.red.show("rack", rack) == rack


def test_no_list_shows_it(tenants):
    rack = tenants.red.create("rack", name="secret", labels=["a"])
    tenants.red.call("PUT", f"racks/{rack['id']}/tags/a")
    for query in ("", f"id={rack['id']}", "project_id=red", "labels=a", "tags=a", "shared=false"):
        assert len(tenants.admin.search("rack", query)) == 1
        assert tenants.blue.search("rack", query) == []
    assert rack["id"] not in str(tenants.blue.request("GET", "racks?limit=1").body)
    assert tenants.red.call("GET", "rack-heights") == {rack["id"]: 42}
    assert tenants.blue.call("GET", "rack-heights") == {}


def test_it_cannot_be_made_in_another_project_or_on_its_network(tenants):
    blue, network = tenants.blue, tenants.red.network()
    assert blue.request("POST", "racks", {"rack": {"project_id": "red"}}).status == 400
    reply = blue.request("POST", "racks", {"rack": {"network_id": network["id"]}})
    assert reply.error == (404, "NetworkNotFound")
    assert tenants.admin.search("rack") == tenants.admin.search("port") == []


def test_rbac_lets_one_project_see_and_use_it_but_not_change_it(tenants):
    red, blue, rack = tenants.red, tenants.blue, tenants.red.create("rack")
    path, grant = f"racks/{rack['id']}", share(red, rack, "blue")
    assert [each["shared"] for each in blue.search("rack", "shared=true")] == [True]
    assert tenants.user("green", "member").search("rack") == []
    changes = [("PUT", path, {"rack": {}}), ("DELETE", path), ("PUT", f"{path}/grow")]
    assert {blue.request(*each).status for each in (*changes, ("PUT", f"{path}/tags/a"))} == {403}
    port = blue.port(rack_id=rack["id"])
    assert red.request("DELETE", f"rbac-policies/{grant['id']}").status == 409
    reply = red.request("DELETE", path)
    assert (reply.status, port["id"] in reply.message) == (409, False)
    blue.delete("port", port)
    red.call("DELETE", f"rbac-policies/{grant['id']}")
    assert blue.search("rack") == []


def test_only_an_admin_shares_it_with_everyone(tenants):
    assert tenants.red.request("POST", "racks", {"rack": {"shared": True}}).status == 403
    rack = tenants.admin.update("rack", tenants.red.create("rack"), shared=True)
    assert tenants.blue.show("rack", rack)["shared"]
    tenants.red.delete("rack", rack)
    assert tenants.admin.call("GET", "rbac-policies") == []
