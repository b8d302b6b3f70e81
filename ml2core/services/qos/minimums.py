"""What a policy's minimums mean in Placement's terms."""

import uuid
from collections.abc import Mapping
from dataclasses import dataclass

from ml2core.api import Document
from ml2core.api.placement import BANDWIDTH_CLASSES, PACKET_CLASSES

from .rules import MinimumBandwidths, MinimumPacketRates


def policy_id_of(port: Document) -> str:
    """The port's own policy, or else its network's."""
    return port.get("qos_policy_id") or port.get("qos_network_policy_id") or ""


@dataclass(frozen=True)
class Minimum:
    """A type of rule. A policy's rules of one type make one request group."""

    rule_type: str
    attribute: str
    #: The resource class of each direction.
    classes: Mapping[str, str]

    def amounts(self, policy: Document | None) -> dict[str, int]:
        """By resource class."""
        # Placement refuses a request for nothing.
        rules = [rule for rule in self._rules(policy) if rule[self.attribute]]
        return {self.classes[rule["direction"]]: rule[self.attribute] for rule in rules}

    def difference(self, before: Document | None, after: Document | None) -> dict[str, int]:
        """It has each resource class that either policy asks for."""
        old, new = self.amounts(before), self.amounts(after)
        return {name: new.get(name, 0) - old.get(name, 0) for name in old | new}

    def group_id(self, port: Document, policy: Document | None) -> str:
        """The id of the port's request group, and so its key in the profile's `allocation`."""
        return str(uuid.uuid5(uuid.UUID(port["id"]), ":".join(self.rule_ids(policy))))

    def rule_ids(self, policy: Document | None) -> list[str]:
        return [rule["id"] for rule in self._rules(policy)]

    def _rules(self, policy: Document | None) -> list[Document]:
        rules = policy["rules"] if policy else ()
        return [rule for rule in rules if rule["type"] == self.rule_type]


BANDWIDTH = Minimum(MinimumBandwidths.rule_type, "min_kbps", BANDWIDTH_CLASSES)
PACKET_RATE = Minimum(MinimumPacketRates.rule_type, "min_kpps", PACKET_CLASSES)
MINIMUMS = (BANDWIDTH, PACKET_RATE)
