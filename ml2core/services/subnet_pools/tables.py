"""The table of subnet pools."""

import sqlalchemy as sa

from ml2core.api.tables import column, new_metadata, resource_table

metadata = new_metadata()

subnetpools = resource_table(
    metadata,
    "subnetpools",
    column("ip_version", sa.BigInteger),
    column("shared", sa.Boolean),
    column("is_default", sa.Boolean, index=True),
)
