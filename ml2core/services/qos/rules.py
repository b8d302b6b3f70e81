"""The types of QoS rule."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

from ml2core.api import (
    Attribute,
    Conflict,
    Document,
    NotFound,
    Reference,
    Request,
    ResourceDict,
    Write,
    parsers,
)
from ml2core.api.rules import ADMIN

from ..listed_rule import ListedRule
from . import tables
from .policies import Policies

_HIGHEST_RATE = 2**31 - 1
_DIRECTIONS = ("ingress", "egress")
_DSCP_MARKS = (0, *range(8, 42, 2), 44, 46, 48, 56)

_RATE = parsers.integer(0, _HIGHEST_RATE)
_COMMON = (Attribute("id"), Attribute("qos_policy_id", parsers.text(), allow_put=False))
_DIRECTION = Attribute("direction", parsers.one_of(*_DIRECTIONS), default="egress")


@parsers.described(enum=_DSCP_MARKS)
def _dscp_mark(value: Any) -> int:
    return parsers.one_of(*_DSCP_MARKS)(parsers.integer()(value))


class Rules(ListedRule):
    """A rule has no project or revision of its own: those are its policy's."""

    listed_in = "rules"
    references = (Reference("qos_policy_id", Policies.name, lock="parent", on_delete=None),)
    rule_type: ClassVar[str]
    #: What each attribute may be: a range, or the choices.
    parameters: ClassVar[Mapping[str, range | tuple[object, ...]]]

    def __init_subclass__(cls) -> None:
        cls.name, cls.collection = f"{cls.rule_type}_rule", f"{cls.rule_type}_rules"
        cls.path = f"{Policies.path}/{{qos_policy_id}}/{cls.collection}"
        cls.rules = {f"{verb}_policy_{cls.name}": ADMIN for verb in ("create", "update", "delete")}

    @property
    def rule_name(self) -> str:
        return f"policy_{self.name}"

    def not_found(self, resource_id: str) -> NotFound:
        return NotFound(f"QoS rule {resource_id} could not be found.", error_type="QosRuleNotFound")

    def entry(self, rule: Document) -> ResourceDict:
        return super().entry(rule) | {"type": self.rule_type}

    def create(self, write: Write, requests: Sequence[Request]) -> list[Document]:
        rules = [write.new_document(self.name, request) for request in requests]
        policies = self._policies_with(write, rules)
        write.add(self.name, rules, requests)
        write.replace(Policies.name, policies)
        return rules

    def update(self, write: Write, document: Document, request: Request) -> None:
        policies = self._policies_with(write, [document | request])
        super().update(write, document, request)
        write.replace(Policies.name, policies)

    def _policies_with(self, write: Write, rules: Sequence[Document]) -> list[Document]:
        policies = []
        for policy_id in sorted({rule[self.parent.path] for rule in rules}):
            own = (rule for rule in rules if rule[self.parent.path] == policy_id)
            policies.append(self.with_rules(write.lock_one(Policies.name, policy_id), own))
            _check_together(policies[-1])
        return policies


class BandwidthLimits(Rules):
    rule_type = "bandwidth_limit"
    table = tables.bandwidth_limits
    attributes = (
        *_COMMON,
        _DIRECTION,
        Attribute("max_kbps", _RATE, required=True),
        Attribute("max_burst_kbps", _RATE, default=0),
    )
    parameters = {
        "max_kbps": range(_HIGHEST_RATE + 1),
        "max_burst_kbps": range(_HIGHEST_RATE + 1),
        "direction": _DIRECTIONS,
    }
    aliases = {"qos-bw-limit-direction": "Bandwidth limits in either direction"}


class DscpMarkings(Rules):
    rule_type = "dscp_marking"
    table = tables.dscp_markings
    attributes = (*_COMMON, Attribute("dscp_mark", _dscp_mark, required=True))
    parameters = {"dscp_mark": _DSCP_MARKS}


class MinimumBandwidths(Rules):
    rule_type = "minimum_bandwidth"
    table = tables.minimum_bandwidths
    attributes = (*_COMMON, _DIRECTION, Attribute("min_kbps", _RATE, required=True))
    parameters = {"min_kbps": range(_HIGHEST_RATE + 1), "direction": _DIRECTIONS}
    aliases = {"qos-bw-minimum-ingress": "Minimum bandwidth in either direction"}


class MinimumPacketRates(Rules):
    rule_type = "minimum_packet_rate"
    table = tables.minimum_packet_rates
    attributes = (
        *_COMMON,
        Attribute("direction", parsers.one_of("any", *_DIRECTIONS), default="egress"),
        Attribute("min_kpps", _RATE, required=True),
    )
    parameters = {"min_kpps": range(_HIGHEST_RATE + 1), "direction": ("any", *_DIRECTIONS)}
    aliases = {"qos-pps-minimum": "A minimum packet rate, for scheduling"}


RULE_CLASSES: Sequence[type[Rules]] = (
    BandwidthLimits,
    DscpMarkings,
    MinimumBandwidths,
    MinimumPacketRates,
)


def _check_together(policy: Document) -> None:
    seen: dict[tuple[str, str | None], Document] = {}
    for rule in policy["rules"]:
        if (key := (rule["type"], rule.get("direction"))) in seen:
            raise Conflict(
                f"Policy {policy['id']} can have one {' '.join(filter(None, key))} rule. Update "
                "or delete the other.",
                error_type="QoSRulesConflict",
            )
        seen[key] = rule
    rates = [direction for kind, direction in seen if kind == MinimumPacketRates.rule_type]
    if "any" in rates and len(rates) > 1:
        raise Conflict(
            f"Policy {policy['id']} can have a minimum packet rate for any direction, or one for "
            "each direction, but not both. Update or delete the other rule.",
            error_type="QoSRuleParameterConflict",
        )
    for direction in _DIRECTIONS:
        limit = seen.get((BandwidthLimits.rule_type, direction))
        minimum = seen.get((MinimumBandwidths.rule_type, direction))
        if limit and minimum and minimum["min_kbps"] > limit["max_kbps"]:
            raise Conflict(
                f"In policy {policy['id']} the {direction} min_kbps, {minimum['min_kbps']}, would "
                f"be above the max_kbps, {limit['max_kbps']}.",
                error_type="QoSRuleParameterConflict",
            )
