"""The tables of QoS."""

import sqlalchemy as sa

from ml2core.api.tables import LongText, column, new_metadata, resource_table

metadata = new_metadata()

policies = resource_table(
    metadata,
    "qos_policies",
    column("shared", sa.Boolean),
    column("is_default", sa.Boolean),
)


def _rules(name: str, *own: sa.Column[object]) -> sa.Table:
    return sa.Table(
        f"qos_{name}_rules",
        metadata,
        column("id", 36, primary_key=True),
        column("qos_policy_id", 36, sa.ForeignKey("qos_policies.id"), index=True),
        column("document", LongText),
        *own,
    )


def _users(kind: str) -> sa.Table:
    # The cascade serves while QoS is turned off, when nothing else keeps the table in step.
    owner = sa.ForeignKey(f"{kind}s.id", ondelete="CASCADE")
    return sa.Table(
        f"qos_{kind}s",
        metadata,
        column("owner_id", 36, owner, primary_key=True),
        column("policy_id", 36, sa.ForeignKey("qos_policies.id"), index=True),
    )


bandwidth_limits = _rules(
    "bandwidth_limit",
    column("direction", 16),
    column("max_kbps", sa.BigInteger),
    column("max_burst_kbps", sa.BigInteger),
)
dscp_markings = _rules("dscp_marking", column("dscp_mark", sa.BigInteger))
minimum_bandwidths = _rules(
    "minimum_bandwidth", column("direction", 16), column("min_kbps", sa.BigInteger)
)
minimum_packet_rates = _rules(
    "minimum_packet_rate", column("direction", 16), column("min_kpps", sa.BigInteger)
)

#: By kind: the policy of each resource that has one.
users = {kind: _users(kind) for kind in ("network", "port")}
