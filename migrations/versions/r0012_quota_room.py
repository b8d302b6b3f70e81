"""How much room each quota is known to have left, so that a create need not count."""

import sqlalchemy as sa
from alembic import op

from ml2core.db.columns import column, create_tables, new_metadata

revision = "0012"
down_revision = "0011"


def upgrade() -> None:
    room = sa.Table(
        "quota_room",
        new_metadata(),
        column("project_id", 255, primary_key=True),
        column("resource", 64, primary_key=True),
        column("room", sa.BigInteger),
        column("default_limit", sa.BigInteger),
    )
    create_tables(op.get_bind(), room)
