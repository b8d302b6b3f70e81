"""A mistake in a description stops the start with its cause, and fails no request later."""

import re

import pytest
import sqlalchemy as sa

from ml2core.api import (
    STANDARD_ATTRIBUTES,
    Action,
    Attribute,
    ConfigError,
    Reference,
    Resource,
    ResourceExtension,
    ServicePlugin,
    parsers,
)
from ml2core.api.tables import column, new_metadata, resource_table
from ml2core.testing import Cloud
from tests.processes import ROOT, ServerProcess, install

from .racks import racked_ports

NETWORK_ID = Attribute("network_id", parsers.identifier, allow_put=False)
PARENT = Reference("network_id", "network", lock="parent")
SIZE = Attribute("size", parsers.integer(), default=1)


def box(*more, columns=(), **members):
    table = resource_table(new_metadata(), "boxes", *(column(*each) for each in columns))
    usual = {"name": "box", "collection": "boxes", "table": table}
    attributes = {"attributes": (*STANDARD_ATTRIBUTES, *more)}
    return type("Boxes", (Resource,), usual | attributes | members)()


def extension(**members):
    return type("Extra", (ResourceExtension,), members)()


def action(path="{id}/open", run=lambda context, body, id: None, method="PUT", **policy):
    return Action(method, path, run, **(policy or {"rule": "update_box"}))


def plugin(*parts):
    class Boxes(ServicePlugin):
        def get_api_resources(self):
            return [each for each in parts if not isinstance(each, Action)]

        def get_api_actions(self):
            return [each for each in parts if isinstance(each, Action)]

    return Boxes()


def start_with(folder, *parts, ini=""):
    text = f"{ini}[DEFAULT]\nservice_plugins = boxes\n"
    return Cloud(folder, text, drivers={"boxes": plugin(*parts)})


def nested(*attributes, **members):
    return box(*attributes, columns=[("network_id", 36)], references=[PARENT], **members)


MISTAKES = {
    "Give instances of Resource": type(box()),
    "must set collection and table": type("Bare", (Resource,), {"name": "box"})(),
    "a list of Reference as its references": box(references=PARENT),
    "cannot be called 'my-box'": box(name="my-box"),
    "a collection that differs from its name": box(collection="box"),
    "cannot have the path '/boxes'": box(path="/boxes"),
    "both define the resource 'port'": box(name="port"),
    "both define the resource 'ports'": box(collection="ports", path="my-ports"),
    "both define the path security-groups": box(path="security_groups"),
    "both define the table networks": box(table=resource_table(new_metadata(), "networks")),
    "two routes are GET /v2.0/quotas": box(path="quotas"),
    "two routes are GET /v2.0/extensions": box(collection="extensions"),
    "two routes are PUT /v2.0/boxes/{id}/tags": box(actions=[action("{id}/tags")]),
    "two routes are PUT /v2.0/security_groups/{id}": action("/security_groups/{id}"),
    "needs the attribute id": box(attributes=[SIZE]),
    "needs project_id both": box(attributes=[Attribute("id")]),
    "column name, which is NOT NULL and copies no": box(
        attributes=[each for each in STANDARD_ATTRIBUTES if each.name != "name"]
    ),
    "size, which is NOT NULL, though": box(
        Attribute("size", parsers.integer()), columns=[("size", sa.Integer)]
    ),
    "note, which is NOT NULL, though": box(
        Attribute("note", parsers.optional(parsers.text()), default=""), columns=[("note", 255)]
    ),
    "a column holds one text": box(Attribute("ids", default=[]), columns=[("ids", 255)]),
    "does not suit the default 1": box(SIZE, columns=[("size", 255)]),
    "default for size that is not JSON": box(Attribute("size", default=list)),
    "requires size, which no client can send": box(Attribute("size", required=True)),
    "cannot add the attribute 'name'": box(Attribute("name")),
    "refers to the resource 'crate'": box(references=[Reference("name", "crate")]),
    "extends the resource 'router'": extension(name="router"),
    "names 'port_id', which is none": box(references=[Reference("port_id", "port")]),
    "has on_delete='restrict'": box(references=[Reference("name", "port", on_delete="restrict")]),
    "whose table needs an Index": box(
        references=[Reference("name", "port", column=racked_ports.c.rack_id)]
    ),
    "cannot give port a parent": extension(name="port", references=[PARENT]),
    'needs a Reference with lock="parent"': box(path="networks/{network_id}/boxes"),
    "so that needs a column": box(NETWORK_ID, references=[PARENT]),
    "network_id must be required, or be in its path": nested(NETWORK_ID),
    "not its parents' ids: network_id": nested(NETWORK_ID, path="{a}/{network_id}/boxes"),
    "cannot be shareable": nested(NETWORK_ID, nested=True, shareable=True),
    "needs one of the methods": box(actions=[action(method="put")]),
    "must call its first field {id}": box(actions=[action("{box_id}/open")]),
    "takes (context, body, network_id, id)": nested(
        NETWORK_ID, path="networks/{network_id}/boxes", actions=[action()]
    ),
    "takes (context, body)": action("/open"),
    "needs the table boxes, which the database lacks": box(),
}


@pytest.mark.parametrize("complaint", MISTAKES)
def test_a_mistake_stops_the_start(tmp_path, complaint):
    with pytest.raises(ConfigError, match=re.escape(complaint)):
        start_with(tmp_path, MISTAKES[complaint])


@pytest.mark.parametrize(
    ("policy", "complaint"),
    [
        ({"rule": "open"}, "the rule open, which does not exist"),
        ({"rule": "get_port", "default": "@"}, "would change the rule get_port"),
    ],
)
def test_an_action_needs_a_rule_and_cannot_loosen_another(tmp_path, identity, policy, complaint):
    with pytest.raises(ConfigError, match=complaint):
        start_with(tmp_path, box(actions=[action(**policy)]), ini=identity.ini)


@pytest.fixture
def made(start, database_url):
    """Gives a database the table of these boxes, as a migration would."""

    def made(boxes):
        with start().core.transaction() as session:
            boxes.table.drop(session.connection(), checkfirst=True)
            boxes.table.create(session.connection())
        return lambda described: start("[DEFAULT]\nservice_plugins = b", b=plugin(described))

    return made


def test_a_table_that_differs_from_its_description_stops_the_start(made):
    sized = box(SIZE, columns=[("size", sa.Integer)])
    with pytest.raises(ConfigError, match=r"the column size in boxes.*`ml2 db upgrade`"):
        made(box())(sized)
    with pytest.raises(ConfigError, match="may leave size null"):
        made(sized)(box())


def test_a_resource_that_is_older_than_a_column_has_the_default_there(made):
    start = made(box())
    old = start(box())
    first, second = sorted(each["id"] for each in old.call("POST", "boxes", {"boxes": [{}, {}]}))
    with old.core.transaction() as session:
        session.execute(sa.text("ALTER TABLE boxes ADD size INTEGER NOT NULL DEFAULT 1"))
    new = start(box(SIZE, columns=[("size", sa.Integer)]))
    page = new.call("GET", f"boxes?sort_key=size&sort_dir=asc&limit=1&marker={first}")
    assert [each["id"] for each in page] == [second]
    assert new.call("PUT", f"boxes/{first}", {"box": {"name": "a"}})["size"] == 1


def test_a_value_that_a_hook_was_to_fill_in_is_named_when_it_is_missing(made):
    size, columns = Attribute("size", parsers.integer()), [("size", sa.Integer)]
    boxes = box(size, columns=columns, prepare=lambda self, write, edits: None)
    reply = made(boxes)(boxes).request("POST", "boxes", {"box": {}})
    assert (reply.status, "needs a value for size" in reply.message) == (400, True)


def test_db_upgrade_gives_a_used_database_a_new_plugins_tables(tmp_path):
    point = "[ml2core.service_plugins]\nracks = tests.engine.racks:RackService"
    install(tmp_path / "site", "racks", "", point)
    with Cloud(tmp_path) as before:
        network = before.network()
    server = ServerProcess(tmp_path, "service_plugins = racks")
    server.environment["PYTHONPATH"] += f":{ROOT}"
    refused = server.ml2("serve")
    assert refused.returncode == 1
    assert re.search("the schema of racks .* Run `ml2 db upgrade`", refused.stderr)
    assert server.ml2("db", "upgrade").returncode == 0
    with server:
        assert server.create("rack", network_id=network["id"])["console_port_id"]
