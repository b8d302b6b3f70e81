"""Address groups, and the rules that a new security group starts with."""

import json
import uuid
from typing import Any

import sqlalchemy as sa
from alembic import op

from ml2core.db.columns import LongText, column, create_tables, new_metadata, resource_table

revision = "0010"
down_revision = "0009"


def upgrade() -> None:
    connection = op.get_bind()
    address_groups = resource_table(new_metadata(), "address_groups")
    create_tables(connection, address_groups, _default_rules())
    # MariaDB cannot roll DDL back, so each step bears a repeat after a killed run.
    rules, link = "security_group_rules", "remote_address_group_id"
    if all(each["name"] != link for each in sa.inspect(connection).get_columns(rules)):
        op.add_column(rules, column(link, 36, nullable=True))
    if not sa.inspect(connection).has_index(rules, f"ix_{rules}_{link}"):
        op.create_index(f"ix_{rules}_{link}", rules, [link])
    add_first_default_rules(connection)


def _default_rules() -> sa.Table:
    return sa.Table(
        "default_security_group_rules",
        new_metadata(),
        column("id", 36, primary_key=True),
        column("remote_group_id", 36, nullable=True),
        column("remote_address_group_id", 36, nullable=True),
        column("remote_ip_prefix", 64, nullable=True),
        column("direction", 16),
        column("ethertype", 16),
        column("protocol", 16, nullable=True),
        column("port_range_min", sa.BigInteger, nullable=True),
        column("port_range_max", sa.BigInteger, nullable=True),
        column("document", LongText),
    )


def add_first_default_rules(connection: sa.Connection) -> None:
    """Members may send anything, and those of a default group also accept each other."""
    table = _default_rules()
    if connection.scalar(sa.select(sa.func.count()).select_from(table)):
        return
    for direction, remote in (("egress", None), ("ingress", "PARENT")):
        for ethertype in ("IPv4", "IPv6"):
            row: dict[str, Any] = {each.name: None for each in table.c if each.nullable}
            row["id"] = str(uuid.uuid5(uuid.NAMESPACE_OID, f"{table.name} {direction} {ethertype}"))
            row |= {"direction": direction, "ethertype": ethertype, "remote_group_id": remote}
            document = row | {
                # Tempest looks for these words.
                "description": f"Legacy default SG rule for {direction} traffic",
                "used_in_default_sg": True,
                "used_in_non_default_sg": direction == "egress",
            }
            connection.execute(table.insert(), row | {"document": json.dumps(document)})
