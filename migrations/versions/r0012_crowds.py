"""Indexes for a network with many subnets, and for many agents of one type."""

import sqlalchemy as sa
from alembic import op

revision = "0012"
down_revision = "0011"


def upgrade() -> None:
    for table, first, second in (
        ("subnets", "network_id", "cidr"),
        ("agents", "agent_type", "heartbeat_timestamp"),
    ):
        # MariaDB cannot roll DDL back, so each step bears a repeat after a killed run.
        narrow, wide = f"ix_{table}_{first}", f"ix_{table}_{first}_{second}"
        if not sa.inspect(op.get_bind()).has_index(table, wide):
            op.create_index(wide, table, [first, second])
        if sa.inspect(op.get_bind()).has_index(table, narrow):
            op.drop_index(narrow, table)
