"""Indexes and summaries that keep a large cloud's calls as cheap as a small one's."""

import hashlib
import json
from collections.abc import Callable
from ipaddress import ip_network
from typing import Any

import msgspec
import sqlalchemy as sa
from alembic import op

from ml2core.db.columns import column

revision = "0009"
down_revision = "0008"


def upgrade() -> None:
    # MariaDB cannot roll DDL back, so each step bears a repeat after a killed run.
    present = sa.inspect(op.get_bind()).get_columns("agents")
    if not any(each["name"] == "versions_digest" for each in present):
        op.add_column("agents", column("versions_digest", 16, nullable=True))
    _add_index("agents", "versions_digest", "heartbeat_timestamp", "id")
    for table in ("networks", "subnets", "ports"):
        _add_index(table, "name", "id")
        _add_index(table, "created_at", "id")
        if sa.inspect(op.get_bind()).has_index(table, f"ix_{table}_name"):
            op.drop_index(f"ix_{table}_name", table)
    for table in ("firewall_rules", "firewall_policies", "firewall_groups"):
        _add_index(table, "shared")
    _add_index("subnetpools", "is_default")
    _add_private("agents", "versions_digest", _digest, has_column=True)
    _add_private("subnetpools", "taken", _taken)


def _add_index(table: str, *columns: str) -> None:
    name = "_".join(("ix", table, *columns))
    if not sa.inspect(op.get_bind()).has_index(table, name):
        op.create_index(name, table, list(columns))


def _add_private(
    name: str, key: str, compute: Callable[[dict[str, Any]], Any], has_column: bool = False
) -> None:
    connection = op.get_bind()
    table = sa.table(name, sa.column("id"), sa.column("document"), sa.column(key))
    for text in connection.scalars(sa.select(table.c.document)).all():
        document = json.loads(text)
        document[f"_{key}"] = value = compute(document)
        row = {"document": json.dumps(document)} | ({key: value} if has_column else {})
        connection.execute(table.update().where(table.c.id == document["id"]).values(row))


def _digest(agent: dict[str, Any]) -> str:
    text = msgspec.json.encode(agent.get("resource_versions", {}), order="sorted")
    return hashlib.sha256(text).hexdigest()[:16]


def _taken(pool: dict[str, Any]) -> list[list[int]]:
    subnets = sa.table("subnets", sa.column("cidr"), sa.column("subnetpool_id"))
    drawn = sa.select(subnets.c.cidr).where(subnets.c.subnetpool_id == pool["id"])
    ranges: list[list[int]] = []
    for prefix in sorted(map(ip_network, op.get_bind().scalars(drawn))):
        first, last = int(prefix.network_address), int(prefix.broadcast_address)
        if ranges and ranges[-1][1] + 1 == first:
            ranges[-1][1] = last
        else:
            ranges.append([first, last])
    return ranges
