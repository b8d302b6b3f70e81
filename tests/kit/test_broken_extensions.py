import socket

import sqlalchemy as sa

from ml2core.api import Attribute, ExtensionDriver, InvalidInput, parsers
from tests.kit.conftest import broken_drivers


class Colours(ExtensionDriver):
    """Correct, with a table of its own, and values that only its complaint reveals."""

    attributes = {"port": [Attribute("colour", parsers.text(), stored=False)]}
    columns = "id TEXT PRIMARY KEY REFERENCES ports (id) ON DELETE CASCADE, colour TEXT"

    def initialize(self):
        with self.core.transaction() as session:
            session.execute(sa.text(f"CREATE TABLE IF NOT EXISTS acme ({self.columns})"))

    def check(self, colour):
        if colour not in ("", "red", "blue"):
            raise InvalidInput("A colour is red or blue.")

    def store(self, session, port_id, colour):
        row = {"id": port_id, "colour": colour}
        session.execute(sa.text("REPLACE INTO acme VALUES (:id, :colour)"), row)

    def load(self, session, port_id):
        return session.scalar(sa.text("SELECT colour FROM acme WHERE id = :id"), {"id": port_id})

    def process_create_port(self, plugin_context, data, result):
        self.check(colour := data.get("colour", "").lower())
        self.store(plugin_context.session, result["id"], colour)

    def process_update_port(self, plugin_context, data, result):
        if "colour" in data:
            self.process_create_port(plugin_context, data, result)

    def extend_port_dict(self, session, base_model, result):
        result["colour"] = self.load(session, base_model.id) or ""


class LooksUpAName(Colours):
    breaks = "no_io_in_transaction", "process_create_port uses the network"

    def check(self, colour):
        socket.getaddrinfo("127.0.0.1", None)


class NeedsItsValue(Colours):
    breaks = "hooks_bear_every_resource", "process_update_port raised KeyError: 'colour'"

    def process_update_port(self, plugin_context, data, result):
        self.store(plugin_context.session, result["id"], data["colour"])


class BlocksTheDelete(Colours):
    breaks = "hooks_bear_every_resource", "Deleting a port", "ON DELETE CASCADE"
    columns = "id TEXT PRIMARY KEY REFERENCES ports (id), colour TEXT"


class IgnoresUpdates(Colours):
    breaks = (
        "attributes_round_trip",
        "process_update_port answered colour = 'blue' when given 'red'",
    )

    def process_update_port(self, plugin_context, data, result):
        self.seen = data


class ResetsOnUpdate(Colours):
    breaks = "attributes_round_trip", "process_update_port lost colour", "an update without it"
    process_update_port = Colours.process_create_port


class ResetsItsOtherAttribute(ExtensionDriver):
    breaks = "attributes_round_trip", "process_update_port lost rack", "an update of slot"
    attributes = {"port": [Attribute(n, parsers.text(), default="") for n in ("rack", "slot")]}

    def process_update_port(self, plugin_context, data, result):
        if "rack" in data or "slot" in data:
            result.update(rack=data.get("rack", ""), slot=data.get("slot", ""))


class CannotClear(Colours):
    breaks = "attributes_round_trip", "process_update_port answered colour = 'blue' when given ''"

    def process_update_port(self, plugin_context, data, result):
        if data.get("colour"):
            self.process_create_port(plugin_context, data, result)


class OnlyAnswers(ExtensionDriver):
    breaks = "attributes_round_trip", "extend_network_dict lost size", "show gives '(missing)'"
    attributes = {"network": [Attribute("size", parsers.integer(7000, 7001), stored=False)]}

    def process_create_network(self, plugin_context, data, result):
        result.update(data)


class KeepsValuesInMemory(Colours):
    breaks = (
        "refused_values_store_nothing",
        "process_update_port kept colour",
        "another driver refused",
    )
    colours = {}

    def store(self, session, port_id, colour):
        self.colours[port_id] = colour

    def load(self, session, port_id):
        return self.colours.get(port_id)


class RefusesWithTheWrongError(Colours):
    breaks = "refused_values_store_nothing", "raised ValueError"

    def check(self, colour):
        if len(colour) > 5:
            raise ValueError("No.")


class TakesABadValue(Colours):
    breaks = "refused_values_store_nothing", "answered colour = 'blue' with 200"
    contract = {"bad_values": {"colour": ["blue"]}}


class WritesOnRead(Colours):
    breaks = "extend_only_reads", "extend_port_dict wrote to the database"

    def load(self, session, port_id):
        self.store(session, port_id, colour := super().load(session, port_id))
        return colour


class RenamesOnRead(ExtensionDriver):
    breaks = "extend_only_reads", "extend_page changed name, which it does not declare"

    def extend_page(self, session, resource, results):
        for result in results:
            result["name"] += "!"


class NeedsItsRow(Colours):
    breaks = "older_resources_get_default", "extend_port_dict raised AttributeError"

    def extend_port_dict(self, session, base_model, result):
        result["colour"] = self.load(session, base_model.id).lower()


@broken_drivers(globals())
def test_a_broken_driver_fails_its_rule(driver_class, expect_failure):
    expect_failure(driver_class)


def test_the_driver_that_they_derive_from_passes_every_rule(verdicts):
    assert {verdict.result for verdict in verdicts(Colours).values()} == {"passed"}
