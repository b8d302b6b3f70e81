"""Firewall rules, policies and groups."""

import sqlalchemy as sa
from alembic import op

from ml2core.db.columns import column, create_tables, new_metadata, resource_table

revision = "0008"
down_revision = "0007"


def upgrade() -> None:
    metadata = new_metadata()
    sa.Table("ports", metadata, column("id", 36, primary_key=True))
    rules = resource_table(metadata, "firewall_rules", column("shared", sa.Boolean))
    policies = resource_table(metadata, "firewall_policies", column("shared", sa.Boolean))
    policy_rules = sa.Table(
        "firewall_policy_rules",
        metadata,
        column("policy_id", 36, sa.ForeignKey("firewall_policies.id"), primary_key=True),
        column("rule_id", 36, sa.ForeignKey("firewall_rules.id"), primary_key=True, index=True),
    )
    groups = resource_table(
        metadata,
        "firewall_groups",
        column("shared", sa.Boolean),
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
    create_tables(op.get_bind(), rules, policies, policy_rules, groups, group_ports)
