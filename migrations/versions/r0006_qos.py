"""QoS policies, their rules and their users."""

import sqlalchemy as sa
from alembic import op

from ml2core.db.columns import LongText, column, create_tables, new_metadata, resource_table

revision = "0006"
down_revision = "0005"


def upgrade() -> None:
    metadata, policy = new_metadata(), "qos_policies.id"
    flags = column("shared", sa.Boolean), column("is_default", sa.Boolean)
    tables = [resource_table(metadata, "qos_policies", *flags)]
    for name, own in {
        "bandwidth_limit": (
            column("direction", 16),
            column("max_kbps", sa.BigInteger),
            column("max_burst_kbps", sa.BigInteger),
        ),
        "dscp_marking": (column("dscp_mark", sa.BigInteger),),
        "minimum_bandwidth": (column("direction", 16), column("min_kbps", sa.BigInteger)),
    }.items():
        rules = sa.Table(
            f"qos_{name}_rules",
            metadata,
            column("id", 36, primary_key=True),
            column("qos_policy_id", 36, sa.ForeignKey(policy), index=True),
            column("document", LongText),
            *own,
        )
        tables.append(rules)
    for name in ("networks", "ports"):
        sa.Table(name, metadata, column("id", 36, primary_key=True))
        owner = sa.ForeignKey(f"{name}.id", ondelete="CASCADE")
        users = sa.Table(
            f"qos_{name}",
            metadata,
            column("owner_id", 36, owner, primary_key=True),
            column("policy_id", 36, sa.ForeignKey(policy), index=True),
        )
        tables.append(users)
    create_tables(op.get_bind(), *tables)
