"""The rules for service plugins. docs/reference/contract-kit.md lists them."""

from ..report import Rule
from ..rules import NO_IO, RETURNS, STARTS

_NO_RESOURCE = "the plugin has no resource, and extends none that a project can create"

MIGRATIONS = Rule(
    "migrations_make_the_tables",
    "The migrations make just the tables, columns and indexes that the plugin describes, and "
    "leave the server's own alone.",
    "Add a revision for each change of a table. List in `tables` those that no resource uses.",
    "the plugin has no tables",
)
ROUND_TRIP = Rule(
    "resources_round_trip",
    "What a create or an update sets is in its reply, in show, in list and in filters, also after "
    "a restart. A delete removes the resource, and the ports that were made for it.",
    "Store each change with write.add, replace or remove, and never alter a document in place.",
    _NO_RESOURCE,
)
NO_CRASH = Rule(
    "no_request_gets_500",
    "No request gets a 500, whatever its body.",
    "Give each attribute a parser that checks its type. In an action, check the body and raise "
    "InvalidInput. The server's log has the traceback.",
    _NO_RESOURCE,
)
ROLLBACK = Rule(
    "rollback_keeps_nothing",
    "A write that is rolled back leaves nothing behind, and can be made again.",
    "Keep state in documents, or in tables through write.connection, and never in memory. Tell "
    "the outside through a Recipient.",
    _NO_RESOURCE,
)
ISOLATION = Rule(
    "projects_are_isolated",
    "Another project cannot see, change, refer to or learn of a resource that is not shared.",
    "Declare a Reference for each id that a client sets. In an action, use write.require for an "
    "id from the body, and store.visible for a list.",
    _NO_RESOURCE,
)

SERVICE_RULES = (STARTS, RETURNS, NO_IO, MIGRATIONS, ROUND_TRIP, NO_CRASH, ROLLBACK, ISOLATION)
