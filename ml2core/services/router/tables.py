"""The tables of routers and floating IPs."""

import sqlalchemy as sa

from ml2core.api.tables import LongText, column, new_metadata, resource_table

metadata = new_metadata()

routers = resource_table(
    metadata, "routers", column("admin_state_up", sa.Boolean), column("status", 16)
)

hosts = sa.Table(
    "router_hosts",
    metadata,
    column("router_id", 36, sa.ForeignKey("routers.id"), primary_key=True),
    column("host", 255, primary_key=True, index=True),
)

floating_ips = sa.Table(
    "floating_ips",
    metadata,
    column("id", 36, primary_key=True),
    column("project_id", 255, index=True),
    column("description", 255),
    column("floating_network_id", 36, sa.ForeignKey("networks.id"), index=True),
    column("floating_ip_address", 64, index=True),
    column("router_id", 36, sa.ForeignKey("routers.id"), nullable=True, index=True),
    column("port_id", 36, sa.ForeignKey("ports.id"), nullable=True, index=True),
    column("fixed_ip_address", 64, nullable=True),
    column("status", 16),
    column("revision_number", sa.BigInteger),
    column("created_at", 20),
    column("updated_at", 20),
    column("document", LongText),
)
