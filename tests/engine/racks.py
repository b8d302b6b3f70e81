"""A third party's service, with public names alone: racks, their slots, and cables in those."""

from pathlib import Path

import sqlalchemy as sa
from oslo_config import cfg

from ml2core.api import (
    STANDARD_ATTRIBUTES,
    Action,
    Attribute,
    Conflict,
    Index,
    Recipient,
    Reference,
    Resource,
    ResourceExtension,
    ServicePlugin,
    parsers,
    rules,
)
from ml2core.api.tables import LongText, column, new_metadata, resource_table

metadata = new_metadata()
racks = resource_table(
    metadata,
    "racks",
    column("height", sa.Integer),
    column("serial", 8, nullable=True, unique=True),
)
slots = resource_table(metadata, "slots", column("rack_id", 36, index=True))
cables = sa.Table(
    "cables",
    metadata,
    column("id", 36, primary_key=True),
    column("slot_id", 36, index=True),
    column("document", LongText),
)
racked_ports = sa.Table(
    "racked_ports",
    metadata,
    column("port_id", 36, primary_key=True),
    column("rack_id", 36, index=True),
)


class Racks(Resource):
    name = "rack"
    collection = "racks"
    table = racks
    shareable = True
    quotas = ("rack_label",)
    attributes = (
        *STANDARD_ATTRIBUTES,
        Attribute("shared", parsers.boolean, default=False, write_rule=rules.ADMIN),
        Attribute("height", parsers.integer(), default=42),
        Attribute("serial", parsers.optional(parsers.text()), default=None),
        Attribute("labels", parsers.list_of(parsers.text()), default=[]),
        Attribute("row", parsers.text(), default="", read_rule=rules.ADMIN, write_rule=rules.ADMIN),
        Attribute("network_id", parsers.identifier, default=None, allow_put=False),
        Attribute("console_port_id", default=None),
    )
    references = (Reference("network_id", "network"), Reference("console_port_id", "port"))
    rules = {"update_rack:serial": rules.MANAGER}

    def __init__(self):
        self.actions = [Action("PUT", "{id}/grow", self.grow, rule="grow", default=rules.MEMBER)]

    def grow(self, context, body, id):
        def work(write):
            write.update(self.name, id, {"height": write.lock_one(self.name, id)["height"] + 1})
            return {"rack": {"height": write.view(self.name, id)["height"]}}

        return self.core.store.write(context, work)

    def create(self, write, requests):
        documents = [write.new_document(self.name, request) for request in requests]
        for rack in documents:
            if rack["network_id"]:
                wanted = {name: rack[name] for name in ("network_id", "project_id")}
                [port] = write.create("port", [wanted | {"device_owner": "rack:console"}])
                rack["console_port_id"] = port["id"]
        write.add(self.name, documents, requests)
        return documents

    def delete(self, write, document):
        super().delete(write, document)
        if document["console_port_id"]:
            write.delete("port", document["console_port_id"])

    def prepare(self, write, edits):
        for rack in (edit.document for edit in edits if edit.document):
            if 0 <= write.quota(rack["project_id"], "rack_label") < len(rack["labels"]):
                raise Conflict("The rack has too many labels.", error_type="OverQuota")


class Slots(Resource):
    name = "slot"
    collection = "slots"
    path = "racks/{rack_id}/slots"
    table = slots
    nested = True
    attributes = (*STANDARD_ATTRIBUTES, Attribute("rack_id", parsers.identifier, allow_put=False))
    references = (Reference("rack_id", "rack", lock="parent", on_delete="cascade"),)

    def __init__(self):
        self.actions = [
            Action("GET", "{id}/place", self.place, rule="get_slot"),
            Action("GET", "count", self.count, rule="get_slot"),
        ]

    def place(self, context, body, rack_id, id):
        return {"place": f"{rack_id}/{id}"}

    def count(self, context, body, rack_id):
        return {"count": len(self.core.store.find(self.name, slots.c.rack_id == rack_id))}


class Cables(Resource):
    name = "cable"
    collection = "cables"
    path = "racks/{rack_id}/slots/{slot_id}/cables"
    table = cables
    nested = True
    attributes = (
        Attribute("id"),
        Attribute("slot_id", parsers.identifier, allow_put=False),
        Attribute("colour", parsers.one_of("red", "blue"), default="red"),
    )
    references = (Reference("slot_id", "slot", lock="parent"),)


class Ports(ResourceExtension):
    name = "port"
    attributes = (Attribute("rack_id", parsers.optional(parsers.identifier), default=None),)
    references = (Reference("rack_id", "rack", column=racked_ports.c.rack_id),)
    indexes = (
        Index(
            racked_ports.c.port_id,
            lambda port: [{"rack_id": port["rack_id"]}] if port.get("rack_id") else [],
        ),
    )


class Networks(ResourceExtension):
    name = "network"

    def prepare(self, write, edits):
        for edit in edits:
            if edit.document and not edit.document["admin_state_up"]:
                on_it = {"network_id": [edit.document["id"]]}
                if self.core.get_resources(write.context, "rack", on_it):
                    raise Conflict("A rack's console needs the network.", error_type="RackOnline")


class Inventory(Recipient):
    name = "inventory"

    def __init__(self):
        self.heard = []

    def wants(self, change):
        return change.kind == "rack"

    def deliver(self, changes):
        self.heard += [(change.operation, change.current["name"]) for change in changes]


class RackService(ServicePlugin):
    """Racks, and what is in them."""

    extension_aliases = ("racks",)
    migrations = Path(__file__).with_name("migrations")
    options = {"quotas": [cfg.IntOpt("quota_rack", default=7, help="A project's racks.")]}

    def get_api_resources(self):
        return [Racks(), Slots(), Cables(), Ports(), Networks()]

    def get_api_actions(self):
        return [Action("GET", "/rack-heights", self.heights, rule="heights", default="role:reader")]

    def get_recipients(self):
        self.inventory = Inventory()
        return [self.inventory]

    def heights(self, context, body):
        visible = self.core.store.find("rack", self.core.store.visible("rack", context))
        return {"heights": {rack["id"]: rack["height"] for rack in visible}}
