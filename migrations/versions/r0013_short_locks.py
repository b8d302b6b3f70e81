"""Short locks: the room that quotas have left, and the lanes by which segments are claimed."""

import sqlalchemy as sa
from alembic import op

from ml2core.db.columns import column, create_tables, new_metadata

revision = "0013"
down_revision = "0012"


def upgrade() -> None:
    room = sa.Table(
        "quota_room",
        new_metadata(),
        column("project_id", 255, primary_key=True),
        column("resource", 64, primary_key=True),
        column("room", sa.BigInteger),
        column("default_limit", sa.BigInteger),
    )
    connection = op.get_bind()
    create_tables(connection, room)
    locks = sa.table("locks", sa.column("name"))
    # MariaDB cannot roll a killed run back.
    connection.execute(locks.delete().where(locks.c.name.like("lane/%")))
    connection.execute(locks.insert(), [{"name": f"lane/{number}"} for number in range(128)])
