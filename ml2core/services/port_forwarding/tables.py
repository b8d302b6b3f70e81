"""The table of port forwardings."""

import sqlalchemy as sa

from ml2core.api.tables import LongText, column, new_metadata

metadata = new_metadata()

forwardings = sa.Table(
    "port_forwardings",
    metadata,
    column("id", 36, primary_key=True),
    column("floatingip_id", 36, index=True),
    column("internal_port_id", 36, index=True),
    column("protocol", 16),
    column("external_port", sa.BigInteger, nullable=True),
    column("external_port_range", 16),
    column("document", LongText),
)
