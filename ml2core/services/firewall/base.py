"""What rules, policies and groups share."""

from collections.abc import Iterable
from typing import Any

import sqlalchemy as sa

from ml2core.api import Attribute, Conflict, parsers, rules
from ml2core.db.transaction import chunks
from ml2core.plugin.plugin import Plugin
from ml2core.plugin.resource import STANDARD_ATTRIBUTES, Document, Resource
from ml2core.plugin.write import Write

RULE, POLICY, GROUP = "firewall_rule", "firewall_policy", "firewall_group"

ATTRIBUTES = (
    *STANDARD_ATTRIBUTES,
    Attribute("shared", parsers.boolean, default=False, write_rule=rules.ADMIN),
)


def sharing_rules(kind: str, collection: str) -> dict[str, str]:
    return {
        f"shared_{collection}": f"field:{collection}:shared=True",
        f"get_{kind}": f"{rules.READER} or rule:shared_{collection}",
    }


def lock_firewall(write: Write) -> None:
    """One lock guards it all: changes are rare, and a rule's reaches many policies and groups."""
    write.tx.lock_names(["firewall"])


def check_usable(user: Document, used: Document, error_type: str) -> None:
    """What is private to one project must not be seen, or relied on, through another's."""
    if not used["shared"] and (user["shared"] or used["project_id"] != user["project_id"]):
        raise Conflict(
            f"{used['id']} must be shared to be used by {user['id']}, which is shared or belongs "
            "to another project.",
            error_type=error_type,
        )


def pairs(
    connection: sa.Connection,
    key: sa.Column[Any],
    value: sa.Column[Any],
    keys: Iterable[str],
    *where: sa.ColumnElement[bool],
) -> list[tuple[str, str]]:
    """The rows of a side table that have these keys."""
    query = sa.select(key, value).where(*where).order_by(value)
    found = (connection.execute(query.where(key.in_(some))) for some in chunks(keys))
    return [(row[0], row[1]) for rows in found for row in rows]


class FirewallResource(Resource):
    def __init__(self, plugin: Plugin) -> None:
        super().__init__(plugin)
        self.shared_with.append(lambda project: self.table.c.shared)

    def lock_many(self, write: Write, ids: Iterable[str]) -> dict[str, Document]:
        lock_firewall(write)
        return write.lock(self.name, ids, by_parent=True)

    def require(self, write: Write, ids: Iterable[str]) -> list[Document]:
        """Lock these, in their order, or raise `NotFound`."""
        ids = list(ids)
        return list(write.all_of(self.name, ids, self.lock_many(write, ids)).values())
