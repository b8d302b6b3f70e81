"""The table of subnet pools."""

import sqlalchemy as sa

from ml2core.db.columns import column, resource_table
from ml2core.db.tables import metadata

subnetpools = resource_table(
    metadata,
    "subnetpools",
    column("ip_version", sa.BigInteger),
    column("shared", sa.Boolean),
    column("is_default", sa.Boolean, index=True),
)
