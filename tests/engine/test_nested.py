"""Resources below a parent, one and two levels deep."""

from .conftest import below, new_rack


def requests(path, kind):
    yield from (("GET", path), ("PUT", path, {kind: {}}), ("DELETE", path))
    if kind == "slot":
        yield from (("GET", f"{path}/place"), ("GET", f"{path}/tags"), ("PUT", f"{path}/tags/a"))
        yield from (("GET", f"{path}/cables"), ("POST", f"{path}/cables", {"cable": {}}))


def test_tags_and_actions_work_below_a_parent(tenants):
    red, rack = tenants.red, new_rack(tenants.red)
    slot, _ = below(red, rack, "slot"), below(red, rack, "slot")
    below(red, new_rack(red), "slot")
    assert red.call("PUT", f"{slot}/tags", {"tags": ["a", "b"]}) == ["a", "b"]
    red.call("DELETE", f"{slot}/tags/b")
    [tagged] = red.call("GET", f"{rack}/slots?tags=a")
    assert (tagged["tags"], tagged) == (["a"], red.call("GET", slot))
    assert red.call("GET", f"{slot}/place") == f"{tagged['rack_id']}/{tagged['id']}"
    assert red.call("GET", f"{rack}/slots/count") == len(red.call("GET", f"{rack}/slots")) == 2


def test_an_id_under_the_wrong_parent_is_not_found(tenants):
    red, rack, other = tenants.red, new_rack(tenants.red), new_rack(tenants.red)
    slot = below(red, rack, "slot")
    cable = below(red, slot, "cable")
    misplaced = [
        *requests(slot.replace(rack, other), "slot"),
        *requests(cable.replace(rack, other), "cable"),
        *requests(cable.replace(slot, below(red, rack, "slot")), "cable"),
    ]
    for client in (red, tenants.admin):
        assert {client.request(*each).status for each in misplaced} == {404}


def test_the_parent_in_the_url_counts_and_not_the_one_in_the_body(tenants):
    theirs, rack = tenants.blue.create("rack"), new_rack(tenants.red)
    slot = below(tenants.red, rack, "slot", rack_id=theirs["id"])
    assert f"racks/{tenants.red.call('GET', slot)['rack_id']}" == rack
    assert tenants.red.request("PUT", slot, {"slot": {"rack_id": theirs["id"]}}).status == 400


def test_parts_belong_to_the_owner_of_the_whole_whoever_made_them(tenants):
    slot = below(tenants.admin, new_rack(tenants.red), "slot")
    cable = below(tenants.admin, slot, "cable")
    assert tenants.red.call("PUT", cable, {"cable": {"colour": "blue"}})["colour"] == "blue"
    reader = tenants.user("red", "reader")
    assert len(reader.call("GET", f"{slot}/cables")) == 1
    assert reader.request("DELETE", cable).status == 403
    assert reader.request("POST", f"{slot}/cables", {"cable": {}}).status == 403


def test_another_project_finds_nothing_below_the_parent(tenants):
    red, rack, own = tenants.red, new_rack(tenants.red), new_rack(tenants.blue)
    slot = below(red, rack, "slot")
    tries = [
        *(("GET", f"{rack}/slots"), ("GET", f"{rack}/slots/count")),
        ("POST", f"{rack}/slots", {"slot": {}}),
        *requests(slot, "slot"),
        *requests(slot.replace(rack, own), "slot"),
        *requests(below(red, slot, "cable"), "cable"),
    ]
    assert {tenants.blue.request(*each).status for each in tries} == {404}


def test_sharing_the_parent_does_not_open_its_parts(tenants):
    rack = new_rack(tenants.admin, project_id="red", shared=True)
    slot = below(tenants.red, rack, "slot")
    assert tenants.blue.call("GET", f"{rack}/slots") == []
    assert tenants.blue.request("POST", f"{rack}/slots", {"slot": {}}).status == 403
    assert tenants.blue.request("DELETE", slot).status == 404


def test_a_delete_cascades_unless_a_part_refuses(tenants):
    red, rack = tenants.red, new_rack(tenants.red)
    below(red, rack, "slot")
    cable = below(red, below(red, rack, "slot"), "cable")
    reply = red.request("DELETE", rack)
    assert reply.error == (409, "SlotInUse")
    assert f"cable {cable[-36:]}" in reply.message
    assert red.call("GET", f"{rack}/slots/count") == 2
    red.call("DELETE", cable)
    red.call("DELETE", rack)
    assert tenants.cloud.core.store.find("slot") == []
