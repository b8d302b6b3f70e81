"""What rules, policies and groups share."""

from collections.abc import Collection, Iterable, Sequence
from typing import Any

import sqlalchemy as sa

from ml2core.api import (
    STANDARD_ATTRIBUTES,
    Attribute,
    Conflict,
    Document,
    Resource,
    Store,
    Write,
    chunks,
    parsers,
    rules,
)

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
    write.lock_name("firewall")


def check_usable(user: Document, used: Document, error_type: str) -> None:
    """What is private to one project must not be seen, or relied on, through another's."""
    if not used["shared"] and (user["shared"] or used["project_id"] != user["project_id"]):
        raise Conflict(
            f"{used['id']} must be shared to be used by {user['id']}, which is shared or belongs "
            "to another project.",
            error_type=error_type,
        )


def pairs(
    store: Store,
    key: sa.Column[Any],
    value: sa.Column[Any],
    keys: Iterable[str],
    *where: sa.ColumnElement[bool],
) -> list[tuple[str, str]]:
    """The rows of a side table that have these keys."""
    query = sa.select(key, value).where(*where).order_by(value)
    return [(r[0], r[1]) for some in chunks(keys) for r in store.select(query.where(key.in_(some)))]


class FirewallResource(Resource):
    def also_visible(self, project_id: str) -> Sequence[sa.ColumnElement[bool]]:
        return [self.table.c.shared]

    def lock_guard(self, write: Write, ids: Collection[str]) -> bool:
        lock_firewall(write)
        return True
