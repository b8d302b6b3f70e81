"""The table of RBAC policies."""

import sqlalchemy as sa

from ml2core.db.columns import LongText, column
from ml2core.db.tables import metadata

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
