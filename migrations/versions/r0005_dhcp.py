"""The hosts that serve each network's DHCP."""

import sqlalchemy as sa
from alembic import op

from ml2core.db.columns import column, create_tables, new_metadata

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    metadata = new_metadata()
    sa.Table("networks", metadata, column("id", 36, primary_key=True))
    hosts = sa.Table(
        "dhcp_hosts",
        metadata,
        column("network_id", 36, sa.ForeignKey("networks.id"), primary_key=True),
        column("host", 255, primary_key=True, index=True),
    )
    create_tables(op.get_bind(), hosts)
