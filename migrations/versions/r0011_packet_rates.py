"""QoS rules for a minimum packet rate."""

import sqlalchemy as sa
from alembic import op

from ml2core.db.columns import LongText, column, create_tables, new_metadata

revision = "0011"
down_revision = "0010"


def upgrade() -> None:
    metadata = new_metadata()
    sa.Table("qos_policies", metadata, column("id", 36, primary_key=True))
    rules = sa.Table(
        "qos_minimum_packet_rate_rules",
        metadata,
        column("id", 36, primary_key=True),
        column("qos_policy_id", 36, sa.ForeignKey("qos_policies.id"), index=True),
        column("document", LongText),
        column("direction", 16),
        column("min_kpps", sa.BigInteger),
    )
    create_tables(op.get_bind(), rules)
