"""An index that finds a new rule's duplicates in a group with many."""

import sqlalchemy as sa
from alembic import op

revision = "0015"
down_revision = "0014"


def upgrade() -> None:
    # MariaDB cannot roll DDL back, so the step bears a repeat after a killed run.
    table, index = "security_group_rules", "ix_security_group_rules_alike"
    if not sa.inspect(op.get_bind()).has_index(table, index):
        op.create_index(index, table, ["security_group_id", "port_range_min", "remote_ip_prefix"])
