"""Trunks."""

import sqlalchemy as sa
from alembic import op

from ml2core.api.tables import column, create_tables, new_metadata, resource_table

revision = "1"
down_revision = None


def upgrade() -> None:
    trunks = resource_table(
        new_metadata(),
        "trunks",
        column("port_id", 36, unique=True),
        column("admin_state_up", sa.Boolean),
        column("status", 16),
    )
    create_tables(op.get_bind(), trunks)
