"""RBAC policies and subnet pools."""

import sqlalchemy as sa
from alembic import op

from ml2core.db.columns import LongText, column, create_tables, new_metadata, resource_table

revision = "0007"
down_revision = "0006"


def upgrade() -> None:
    metadata = new_metadata()
    policies = sa.Table(
        "rbac_policies",
        metadata,
        column("id", 36, primary_key=True),
        column("project_id", 255, index=True),
        column("object_type", 64),
        column("object_id", 36),
        column("action", 32),
        column("target_tenant", 255),
        column("document", LongText),
        sa.UniqueConstraint("object_id", "action", "target_tenant"),
        sa.Index(None, "target_tenant", "object_type"),
    )
    subnetpools = resource_table(
        metadata,
        "subnetpools",
        column("ip_version", sa.BigInteger),
        column("shared", sa.Boolean),
        column("is_default", sa.Boolean),
    )
    create_tables(op.get_bind(), policies, subnetpools)
