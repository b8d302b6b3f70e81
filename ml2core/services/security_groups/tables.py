"""The tables of security groups."""

from typing import Any

import sqlalchemy as sa

from ml2core.api.tables import LongText, column, new_metadata, resource_table

metadata = new_metadata()


def _matching_columns() -> list[sa.Column[Any]]:
    return [
        column("remote_ip_prefix", 64, nullable=True),
        column("direction", 16),
        column("ethertype", 16),
        column("protocol", 16, nullable=True),
        column("port_range_min", sa.BigInteger, nullable=True),
        column("port_range_max", sa.BigInteger, nullable=True),
    ]


address_groups = resource_table(metadata, "address_groups")

groups = resource_table(
    metadata,
    "security_groups",
    # The project whose default group this is.
    column("default_for", 255, nullable=True, unique=True, info={"attribute": "_default_for"}),
)

rules = sa.Table(
    "security_group_rules",
    metadata,
    column("id", 36, primary_key=True),
    column("project_id", 255, index=True),
    column("security_group_id", 36, sa.ForeignKey("security_groups.id"), index=True),
    column("remote_group_id", 36, sa.ForeignKey("security_groups.id"), nullable=True, index=True),
    column("remote_address_group_id", 36, nullable=True, index=True),
    *_matching_columns(),
    column("created_at", 20),
    column("updated_at", 20),
    column("document", LongText),
    sa.Index(
        "ix_security_group_rules_alike", "security_group_id", "port_range_min", "remote_ip_prefix"
    ),
)

default_rules = sa.Table(
    "default_security_group_rules",
    metadata,
    column("id", 36, primary_key=True),
    column("remote_group_id", 36, nullable=True),
    column("remote_address_group_id", 36, nullable=True),
    *_matching_columns(),
    column("document", LongText),
)

# A row for each port in each group.
members = sa.Table(
    "security_group_ports",
    metadata,
    column("security_group_id", 36, sa.ForeignKey("security_groups.id"), primary_key=True),
    column("port_id", 36, sa.ForeignKey("ports.id"), primary_key=True, index=True),
    # Separated by spaces. They spare an agent's pull the reading of every member's document.
    column("addresses", LongText),
)
