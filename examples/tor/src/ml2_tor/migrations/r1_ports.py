"""The ports on each rack's VLANs."""

import sqlalchemy as sa
from alembic import op

revision = "1"
down_revision = None


def upgrade() -> None:
    op.create_table(
        "tor_ports",
        sa.Column("port_id", sa.String(36), primary_key=True),
        sa.Column("segment_id", sa.String(36), nullable=False, index=True),
        sa.Column("host", sa.String(255), nullable=False),
    )
