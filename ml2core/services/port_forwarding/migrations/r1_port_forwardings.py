"""The table of port forwardings."""

import sqlalchemy as sa
from alembic import op

from ml2core.api.tables import LongText, column, create_tables, new_metadata

revision = "1"
down_revision = None


def upgrade() -> None:
    forwardings = sa.Table(
        "port_forwardings",
        new_metadata(),
        column("id", 36, primary_key=True),
        column("floatingip_id", 36, index=True),
        column("internal_port_id", 36, index=True),
        column("protocol", 16),
        column("external_port", sa.BigInteger, nullable=True),
        column("external_port_range", 16),
        column("document", LongText),
    )
    create_tables(op.get_bind(), forwardings)
