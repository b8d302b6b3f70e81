"""The firewall's tables."""

import sqlalchemy as sa

from ml2core.api.tables import column, new_metadata, resource_table

metadata = new_metadata()

rules = resource_table(metadata, "firewall_rules", column("shared", sa.Boolean, index=True))

policies = resource_table(metadata, "firewall_policies", column("shared", sa.Boolean, index=True))

policy_rules = sa.Table(
    "firewall_policy_rules",
    metadata,
    column("policy_id", 36, sa.ForeignKey("firewall_policies.id"), primary_key=True),
    column("rule_id", 36, sa.ForeignKey("firewall_rules.id"), primary_key=True, index=True),
)

groups = resource_table(
    metadata,
    "firewall_groups",
    column("shared", sa.Boolean, index=True),
    column("status", 16),
    *(
        column(name, 36, sa.ForeignKey("firewall_policies.id"), nullable=True, index=True)
        for name in ("ingress_firewall_policy_id", "egress_firewall_policy_id")
    ),
)

group_ports = sa.Table(
    "firewall_group_ports",
    metadata,
    column("port_id", 36, sa.ForeignKey("ports.id"), primary_key=True),
    column("group_id", 36, sa.ForeignKey("firewall_groups.id"), index=True),
)
