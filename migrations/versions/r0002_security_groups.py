"""Security groups, their rules and their members."""

import sqlalchemy as sa
from alembic import op

from ml2core.db.columns import LongText, column, create_tables, new_metadata, resource_table

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    metadata = new_metadata()
    sa.Table("ports", metadata, column("id", 36, primary_key=True))
    group = "security_groups.id"
    groups = resource_table(
        metadata, "security_groups", column("default_for", 255, nullable=True, unique=True)
    )
    rules = sa.Table(
        "security_group_rules",
        metadata,
        column("id", 36, primary_key=True),
        column("project_id", 255, index=True),
        column("security_group_id", 36, sa.ForeignKey(group), index=True),
        column("remote_group_id", 36, sa.ForeignKey(group), nullable=True, index=True),
        column("remote_ip_prefix", 64, nullable=True),
        column("direction", 16),
        column("ethertype", 16),
        column("protocol", 16, nullable=True),
        column("port_range_min", sa.BigInteger, nullable=True),
        column("port_range_max", sa.BigInteger, nullable=True),
        column("created_at", 20),
        column("updated_at", 20),
        column("document", LongText),
    )
    members = sa.Table(
        "security_group_ports",
        metadata,
        column("security_group_id", 36, sa.ForeignKey(group), primary_key=True),
        column("port_id", 36, sa.ForeignKey("ports.id"), primary_key=True, index=True),
        column("addresses", LongText),
    )
    create_tables(op.get_bind(), groups, rules, members)
