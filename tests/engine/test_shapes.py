"""Parents and references of shapes that no built-in service has."""

import pytest

from ml2core.api import Attribute, Reference, parsers

from .test_mistakes import box, plugin

ONE = parsers.optional(parsers.identifier)
MEMBERS = parsers.list_of(parsers.record({"port_id": parsers.identifier}))


@pytest.fixture
def tenants_with(start, start_tenants, database_url):
    def tenants_with(boxes):
        with start().core.transaction() as session:
            boxes.table.create(session.connection())
        return start_tenants("[DEFAULT]\nservice_plugins = b", b=plugin(boxes))

    return tenants_with


def test_a_resource_below_a_port_goes_with_it(tenants_with):
    boxes = box(
        Attribute("port_id", parsers.identifier, allow_put=False),
        columns=[("port_id", 36)],
        path="ports/{port_id}/boxes",
        nested=True,
        references=[Reference("port_id", "port", lock="parent", on_delete="cascade")],
    )
    tenants = tenants_with(boxes)
    red, port = tenants.red, tenants.red.port()
    path = f"ports/{port['id']}/boxes"
    made = red.call("POST", path, {"box": {}})
    assert red.call("PUT", f"{path}/{made['id']}", {"box": {"name": "a"}})["name"] == "a"
    assert tenants.blue.request("GET", path).status == 404
    red.delete("port", port)
    assert tenants.cloud.core.store.find("box") == []


def test_a_resource_below_a_network_goes_with_it(tenants_with):
    boxes = box(
        Attribute("network_id", parsers.identifier, allow_put=False, required=True),
        columns=[("network_id", 36)],
        nested=True,
        references=[Reference("network_id", "network", lock="parent", on_delete="cascade")],
    )
    tenants = tenants_with(boxes)
    network = tenants.red.network()
    body = {"box": {"network_id": network["id"]}}
    assert tenants.blue.request("POST", "boxes", body).status == 404
    made = tenants.red.call("POST", "boxes", body)
    assert (tenants.red.call("GET", "boxes"), tenants.blue.call("GET", "boxes")) == ([made], [])
    tenants.red.delete("network", network)
    assert tenants.cloud.core.store.find("box") == []


def test_ids_in_a_list_of_objects_are_checked_and_held(tenants_with):
    members = Attribute("members", MEMBERS, default=[])
    tenants = tenants_with(box(members, references=[Reference("members.port_id", "port")]))
    red, own, theirs = tenants.red, tenants.red.port(), tenants.blue.port()
    both = {"box": {"members": [{"port_id": own["id"]}, {"port_id": theirs["id"]}]}}
    assert red.request("POST", "boxes", both).error == (404, "PortNotFound")
    made = red.call("POST", "boxes", {"box": {"members": [{"port_id": own["id"]}]}})
    assert red.request("PUT", f"boxes/{made['id']}", both).error == (404, "PortNotFound")
    assert red.request("DELETE", f"ports/{own['id']}").error == (409, "PortInUse")


@pytest.mark.parametrize("on_delete", ["refuse", "cascade"])
def test_a_resource_may_name_one_of_its_kind_and_itself(tenants_with, on_delete):
    reference = Reference("inside_id", "box", on_delete=on_delete)
    red = tenants_with(box(Attribute("inside_id", ONE, default=None), references=[reference])).red
    outer, alone = red.call("POST", "boxes", {"boxes": [{}, {}]})
    red.call("POST", "boxes", {"box": {"inside_id": outer["id"]}})
    red.call("PUT", f"boxes/{alone['id']}", {"box": {"inside_id": alone["id"]}})
    red.call("DELETE", f"boxes/{alone['id']}")
    status = red.request("DELETE", f"boxes/{outer['id']}").status
    left = len(red.call("GET", "boxes"))
    assert (status, left) == ((409, 2) if on_delete == "refuse" else (204, 0))
