"""What a policy's minimum-bandwidth rules mean in Placement's terms."""

import uuid

from ml2core.api import Document
from ml2core.api.placement import BANDWIDTH_CLASSES

from .rules import MinimumBandwidths


def policy_id_of(port: Document) -> str:
    """The port's own policy, or else its network's."""
    return port.get("qos_policy_id") or port.get("qos_network_policy_id") or ""


def amounts(policy: Document | None) -> dict[str, int]:
    """In kbit/s, by resource class."""
    # Placement refuses a request for nothing.
    rules = [rule for rule in _rules(policy) if rule["min_kbps"]]
    return {BANDWIDTH_CLASSES[rule["direction"]]: rule["min_kbps"] for rule in rules}


def group_id(port: Document, policy: Document | None) -> str:
    """The id of the port's request group, and so its key in the profile's `allocation`."""
    return str(uuid.uuid5(uuid.UUID(port["id"]), ":".join(rule_ids(policy))))


def rule_ids(policy: Document | None) -> list[str]:
    return [rule["id"] for rule in _rules(policy)]


def _rules(policy: Document | None) -> list[Document]:
    rules = policy["rules"] if policy else ()
    return [rule for rule in rules if rule["type"] == MinimumBandwidths.rule_type]
