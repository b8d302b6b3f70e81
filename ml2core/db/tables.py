"""The core's tables. The schema itself comes from the migrations; a test holds the two together."""

import sqlalchemy as sa

from ml2core.api.tables import LongText, column, new_metadata, resource_table

metadata = new_metadata()

networks = resource_table(
    metadata,
    "networks",
    column("admin_state_up", sa.Boolean),
    column("status", 16),
    column("shared", sa.Boolean),
    column("external", sa.Boolean, info={"attribute": "router:external"}),
    column("mtu", sa.BigInteger),
    sa.Index(None, "shared"),
    sa.Index(None, "external"),
    paged=True,
)

# The unique key is the backstop behind the type drivers; "" stands for no physical network,
# since NULLs never collide.
segments = sa.Table(
    "segments",
    metadata,
    column("id", 36, primary_key=True),
    column("network_id", 36, sa.ForeignKey("networks.id"), index=True),
    column("network_type", 32),
    column("physical_network", 64),
    column("segmentation_id", sa.BigInteger, nullable=True),
    column("is_dynamic", sa.Boolean),
    sa.UniqueConstraint("segmentation_id", "network_type", "physical_network"),
)

subnets = resource_table(
    metadata,
    "subnets",
    column("network_id", 36, sa.ForeignKey("networks.id")),
    column("ip_version", sa.BigInteger),
    column("cidr", 64, index=True),
    column("gateway_ip", 64, nullable=True),
    column("enable_dhcp", sa.Boolean),
    column("ipv6_ra_mode", 16, nullable=True),
    column("ipv6_address_mode", 16, nullable=True),
    column("subnetpool_id", 36, nullable=True, index=True),
    sa.Index(None, "network_id", "cidr"),
    paged=True,
)

ports = resource_table(
    metadata,
    "ports",
    column("network_id", 36, sa.ForeignKey("networks.id")),
    column("mac_address", 32),
    column("admin_state_up", sa.Boolean),
    column("status", 16),
    column("device_id", 255, index=True),
    column("device_owner", 255, index=True),
    column("host", 255, info={"attribute": "binding:host_id"}, index=True),
    column("vif_type", 64, info={"attribute": "binding:vif_type"}),
    column("vnic_type", 64, info={"attribute": "binding:vnic_type"}),
    sa.Index(None, "network_id", "id"),
    sa.Index(None, "vif_type", "host"),
    sa.UniqueConstraint("mac_address", "network_id"),
    paged=True,
)

addresses = sa.Table(
    "addresses",
    metadata,
    column("subnet_id", 36, sa.ForeignKey("subnets.id"), primary_key=True),
    column("ip_address", 64, primary_key=True, index=True),
    column("port_id", 36, sa.ForeignKey("ports.id"), index=True),
)

tags = sa.Table(
    "tags",
    metadata,
    column("resource_id", 36, primary_key=True),
    column("tag", 255, primary_key=True, index=True),
)

agents = sa.Table(
    "agents",
    metadata,
    column("id", 36, primary_key=True),
    column("host", 255),
    column("agent_type", 255),
    column("binary", 255),
    column("topic", 255),
    column("admin_state_up", sa.Boolean),
    column("created_at", 20),
    column("started_at", 20),
    column("heartbeat_timestamp", 20),
    column("versions_digest", 16, nullable=True, info={"attribute": "_versions_digest"}),
    column("document", LongText),
    sa.UniqueConstraint("host", "agent_type"),
    sa.Index(None, "agent_type", "heartbeat_timestamp"),
    sa.Index(None, "versions_digest", "heartbeat_timestamp", "id"),
)

# `taken` is the numbers in use, as JSON that `pools.py` describes.
pools = sa.Table(
    "pools", metadata, column("name", 255, primary_key=True), column("taken", LongText)
)

locks = sa.Table("locks", metadata, column("name", 255, primary_key=True))

# One row for each pending call. Ids give the order, so SQLite must not reuse them.
journal = sa.Table(
    "journal",
    metadata,
    column("id", sa.BigInteger().with_variant(sa.Integer, "sqlite"), primary_key=True),
    column("driver", 128),
    column("resource_type", 64),
    column("resource_id", 36),
    column("operation", 16),
    column("revision", sa.BigInteger),
    column("network_id", 36, nullable=True),
    column("stage", sa.Integer, nullable=True),
    column("order_key", 64, nullable=True),
    column("request_id", 64),
    column("snapshot", LongText),
    column("created_at", sa.Double),
    column("lease", 32, nullable=True, index=True),
    column("due_at", sa.Double, nullable=True),
    column("after_id", sa.BigInteger, nullable=True, index=True),
    column("attempts", sa.Integer),
    column("last_error", LongText, nullable=True),
    sa.Index(None, "driver", "due_at"),
    sa.Index(None, "resource_id", "driver", "id"),
    sa.Index(None, "order_key", "driver", "id"),
    sa.Index(None, "network_id", "driver", "stage", "id"),
    sqlite_autoincrement=True,
)

# What was freed, but may not be reused while the calls up to `last_call` about `scope` are pending.
holds = sa.Table(
    "holds",
    metadata,
    column("id", 32, primary_key=True),
    column("scope", 36, index=True),
    column("last_call", sa.BigInteger),
    column("freed", LongText),
)

# A row for each table of a feed that an agent has fetched lately. The times are Unix times.
feed_versions = sa.Table(
    "feed_versions",
    metadata,
    column("name", 320, primary_key=True),
    column("version", sa.BigInteger),
    column("fetched_at", sa.BigInteger),
)

# `names` is the tables that an agent follows, as JSON.
feed_followers = sa.Table(
    "feed_followers",
    metadata,
    column("id", 36, primary_key=True),
    column("names", LongText),
    column("stored_at", sa.BigInteger),
)

quotas = sa.Table(
    "quotas",
    metadata,
    column("project_id", 255, primary_key=True),
    column("resource", 64, primary_key=True),
    column("maximum", sa.BigInteger),
)

# `room` is never more than the limit less the usage, as long as the default is `default_limit`.
quota_room = sa.Table(
    "quota_room",
    metadata,
    column("project_id", 255, primary_key=True),
    column("resource", 64, primary_key=True),
    column("room", sa.BigInteger),
    column("default_limit", sa.BigInteger),
)

rbac_policies = sa.Table(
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
