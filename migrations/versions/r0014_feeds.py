"""The versions of the tables that agents follow, and who follows which."""

import sqlalchemy as sa
from alembic import op

from ml2core.db.columns import LongText, column, create_tables, new_metadata

revision = "0014"
down_revision = "0013"


def upgrade() -> None:
    metadata = new_metadata()
    versions = sa.Table(
        "feed_versions",
        metadata,
        column("name", 320, primary_key=True),
        column("version", sa.BigInteger),
        column("fetched_at", sa.BigInteger),
    )
    followers = sa.Table(
        "feed_followers",
        metadata,
        column("id", 36, primary_key=True),
        column("names", LongText),
        column("stored_at", sa.BigInteger),
    )
    create_tables(op.get_bind(), versions, followers)
