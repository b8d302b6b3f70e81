"""`ServicePluginContract` passes right plugins, and names the fault of each wrong one."""

import sys
import time

import pytest
import sqlalchemy as sa

from ml2core.api import (
    STANDARD_ATTRIBUTES,
    Action,
    Attribute,
    Conflict,
    InvalidInput,
    Reference,
    Resource,
    ResourceExtension,
    ServicePlugin,
    parsers,
    rules,
)
from ml2core.api.tables import column, new_metadata, resource_table
from ml2core.testing import ServicePluginContract
from ml2core.testing.contract.classes import examine
from tests import processes
from tests.engine.racks import RackService
from tests.kit.conftest import broken_drivers

TABLE = resource_table(new_metadata(), "boxes", column("size", sa.Integer, index=True))
MIGRATION = """
import sqlalchemy as sa
from alembic import op
from ml2core.api.tables import column, create_tables, new_metadata, resource_table

revision, down_revision = "1", None

def upgrade():
    create_tables(op.get_bind(), resource_table(new_metadata(), "boxes", {size}))
    {more}
"""


class Boxes(Resource, ServicePlugin):
    """Correct. It is its own plugin, so that a wrong one is a single class."""

    name, collection, table = "box", "boxes", TABLE
    attributes = (
        *STANDARD_ATTRIBUTES,
        Attribute("size", parsers.integer(1, 9), default=1),
        Attribute("network_id", parsers.optional(parsers.identifier), default=None),
    )
    references = (Reference("network_id", "network"),)
    size_column, more_migration = "column('size', sa.Integer, index=True)", ""

    def get_api_resources(self):
        return [self]


def on_a_box(run):
    return [Action("PUT", "{id}/fill", run, rule="update_box")]


class NumbersItsBoxes(Boxes):
    """Correct."""

    table = resource_table(new_metadata(), "boxes", column("size", sa.Integer, unique=True))
    attributes = (*STANDARD_ATTRIBUTES, Attribute("size", parsers.integer(1, 99), required=True))
    references = ()
    size_column = "column('size', sa.Integer, unique=True)"


class LacksAnIndex(Boxes):
    breaks = "migrations_make_the_tables", "boxes lacks the index (size)"
    size_column = "column('size', sa.Integer)"


class HasAnotherType(Boxes):
    breaks = "migrations_make_the_tables", "has the column size BIGINT NOT NULL"
    size_column = "column('size', sa.BigInteger, index=True)"


class MakesAnotherTable(Boxes):
    breaks = "migrations_make_the_tables", "crates is made, but not described"
    more_migration = "op.create_table('crates', column('id', 36))"


class AltersPorts(Boxes):
    breaks = "migrations_make_the_tables", "ports is not the plugin's"
    more_migration = "op.add_column('ports', column('box', 36, nullable=True))"


class LacksAColumn(Boxes):
    breaks = "starts", "needs the column size"
    size_column = ""


class Sleeps(Boxes):
    breaks = "no_io_in_transaction", "Sleeps.changed sleeps"

    def changed(self, write, changes):
        time.sleep(0.001)


class UpdatesInPlace(Boxes):
    breaks = "resources_round_trip", "after an update of"

    def update(self, write, document, request):
        document.update(request)
        write.replace(self.name, [document])


class DropsTheName(Boxes):
    breaks = "resources_round_trip", "lost the name"

    def create(self, write, requests):
        return super().create(write, [request | {"name": ""} for request in requests])


class NeverDeletes(Boxes):
    breaks = "resources_round_trip", "left the box there"

    def delete(self, write, document):
        write.replace(self.name, [document | {"size": 9}])


class KeepsAValueInMemory(Boxes):
    breaks = "resources_round_trip", "after a restart"
    attributes = (*Boxes.attributes, Attribute("label", parsers.text(min_length=1), stored=False))

    def __init__(self):
        self.labels = {}

    def prepare(self, write, edits):
        for edit in edits:
            if "label" in (edit.request or ()):
                self.labels[edit.document["id"]] = edit.request["label"]

    def complete_views(self, context, views):
        for view in views:
            view["label"] = self.labels.get(view["id"], "")


class LeavesItsPort(Boxes):
    breaks = "resources_round_trip", "left behind a port"
    attributes = (*Boxes.attributes[:-1], Attribute("network_id", str, required=True))

    def before_create(self, write, requests):
        write.create("port", [{"network_id": each["network_id"]} for each in requests])


class TakesAnyValue(Boxes):
    breaks = "no_request_gets_500", "POST /v2.0/boxes got a 500"
    attributes = (*Boxes.attributes, Attribute("label", lambda value: value, default=""))

    def computed(self, document):
        return {"label": document["label"].strip()}


class TrustsTheBody(Boxes):
    breaks = "no_request_gets_500", "PUT /v2.0/boxes/{id}/fill"
    actions = on_a_box(lambda context, body, id: {"size": body["size"]})


class RemembersNames(Boxes):
    breaks = "rollback_keeps_nothing", "POST fails after it was rolled back"

    def __init__(self):
        self.taken = set()

    def changed(self, write, changes):
        for change in changes:
            if change.operation == "create" and change.current["name"] in self.taken:
                raise Conflict("The name is taken.")
            self.taken.add(change.current["name"])
            if change.operation == "delete":
                self.taken.remove(change.current["name"])


class DeclaresNoReference(Boxes):
    breaks = "projects_are_isolated", "may name another project's network in network_id"
    references = ()


class ShowsAll(Boxes):
    breaks = "projects_are_isolated", "GET boxes reveals another project's box"
    rules = {"get_box": "@"}

    def also_visible(self, project_id):
        return [TABLE.c.size > 0]


class ListsAllInAnAction(Boxes):
    breaks = "projects_are_isolated", "GET /v2.0/stock reveals another project's box"

    def get_api_actions(self):
        def stock(context, body):
            return {"names": [each["name"] for each in self.core.store.find("box")]}

        return [Action("GET", "/stock", stock, rule="get_stock", default="role:reader")]


class ChangesAnyBox(Boxes):
    breaks = "projects_are_isolated", "PUT /v2.0/enlarge/{id} gives 204", "changed the box"

    def get_api_actions(self):
        def enlarge(context, body, id):
            self.core.store.write(context, lambda write: write.update("box", id, {"size": 9}))

        return [Action("PUT", "/enlarge/{id}", enlarge, rule="enlarge", default="role:member")]


class TakesAnyPort(Boxes):
    breaks = "projects_are_isolated", "fill with a port_id gives 204"

    def __init__(self):
        self.actions = on_a_box(self.fill)

    def fill(self, context, body, id):
        if not isinstance(body, dict) or "port_id" not in body:
            raise InvalidInput("Name a port_id.")
        self.core.store.write(context, lambda write: self.take(write, body["port_id"]))

    def take(self, write, port_id):
        write.lock_one("port", port_id)


class TakesOwnPorts(TakesAnyPort):
    def take(self, write, port_id):
        write.require("port", port_id)


class ExtendsPortsWithoutAReference(Boxes):
    breaks = "projects_are_isolated", "of a port may name another project's box in box_id"

    class Ports(ResourceExtension):
        name = "port"
        attributes = (Attribute("box_id", parsers.identifier, write_rule=rules.MEMBER),)

    def get_api_resources(self):
        return [self, self.Ports()]


class NeedsACode(Boxes):
    attributes = (*Boxes.attributes, Attribute("code", parsers.text(), required=True))

    def before_create(self, write, requests):
        if any(not each["code"].startswith("B-") for each in requests):
            raise InvalidInput("A code starts with B-.")


@pytest.fixture
def verdicts_of(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path, str(tmp_path)])

    def verdicts_of(plugin, **settings):
        if not isinstance(plugin, str):
            point = f"[ml2core.service_plugins]\nacme = {plugin.__module__}:{plugin.__name__}"
            processes.install(tmp_path, "acme", "", point)
        if hasattr(plugin, "size_column"):
            (folder := tmp_path / "migrations").mkdir()
            text = MIGRATION.format(size=plugin.size_column, more=plugin.more_migration)
            (folder / "r1.py").write_text(text)
            monkeypatch.setattr(plugin, "migrations", folder)
        settings["driver"] = plugin if isinstance(plugin, str) else "acme"
        return {v.rule: v for v in examine(type("C", (ServicePluginContract,), settings)())}

    return verdicts_of


def not_passed(verdicts):
    """A plugin with no hooks gives the rule on I/O nothing to watch."""
    found = {rule: v for rule, v in verdicts.items() if v.result != "passed"}
    return {r: v for r, v in found.items() if (r, v.result) != ("no_io_in_transaction", "skipped")}


@pytest.mark.parametrize("plugin", [Boxes, TakesOwnPorts, RackService, "qos", "router", "firewall"])
def test_a_right_plugin_passes_with_nothing_but_its_name(verdicts_of, plugin):
    assert not_passed(verdicts_of(plugin)) == {}


def test_a_required_attribute_that_is_unique_gets_values_that_differ(verdicts_of):
    assert not_passed(verdicts_of(NumbersItsBoxes)) == {}


@broken_drivers(globals())
def test_a_wrong_plugin_breaks_its_rule_alone(verdicts_of, driver_class):
    rule, *words = driver_class.breaks
    failed = {r: v.detail for r, v in verdicts_of(driver_class).items() if v.result == "failed"}
    assert list(failed) == [rule], failed
    for expected in (f"Rule {rule}: ", *words, "Cure: "):
        assert expected in failed[rule]


def test_what_the_kit_cannot_create_is_skipped_and_not_passed(verdicts_of):
    isolation = verdicts_of(NeedsACode)["projects_are_isolated"]
    assert isolation.result == "skipped"
    assert "give one in `examples`: A code starts with B-." in isolation.detail


def test_an_example_lets_it_go_on(verdicts_of):
    assert not_passed(verdicts_of(NeedsACode, examples={"box": {"code": "B-1"}})) == {}


def test_an_example_that_is_refused_fails(verdicts_of):
    verdict = verdicts_of(NeedsACode, examples={"box": {"code": "C-1"}})["resources_round_trip"]
    assert (verdict.result, "A code starts with B-." in verdict.detail) == ("failed", True)
