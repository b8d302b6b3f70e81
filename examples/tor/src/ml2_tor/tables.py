"""The driver's own table. migrations/ creates it."""

import sqlalchemy as sa

#: The ports that the driver has bound, each with its rack's VLAN segment.
ports = sa.Table(
    "tor_ports",
    sa.MetaData(),
    sa.Column("port_id", sa.String(36), primary_key=True),
    sa.Column("segment_id", sa.String(36), nullable=False),
    sa.Column("host", sa.String(255), nullable=False),
)
