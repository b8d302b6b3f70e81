"""Quotas."""

import sqlalchemy as sa
from alembic import op

from ml2core.db.columns import column, create_tables, new_metadata

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    quotas = sa.Table(
        "quotas",
        new_metadata(),
        column("project_id", 255, primary_key=True),
        column("resource", 64, primary_key=True),
        column("maximum", sa.BigInteger),
    )
    create_tables(op.get_bind(), quotas)
