"""QoS policies, as rules on switches."""

from collections.abc import Iterator

from ml2core.api import Document

from ..rows import QOS, Row, switch_key

_PORT_PRIORITY, _FLOATING_IP_PRIORITY = 2002, 2003


def _rule(policy: Document | None, rule_type: str, direction: str) -> Document:
    for rule in policy["rules"] if policy else ():
        if rule["type"] == rule_type and rule.get("direction", "egress") == direction:
            return dict(rule)
    return {}


def queue_options(policy: Document | None) -> dict[str, str | None]:
    """A minimum bandwidth is a queue on the physical network's card, which then limits too."""
    minimum = _rule(policy, "minimum_bandwidth", "egress")
    limit = _rule(policy, "bandwidth_limit", "egress") if minimum else {}
    kilobits = {
        "qos_min_rate": minimum.get("min_kbps"),
        "qos_max_rate": limit.get("max_kbps"),
        "qos_burst": limit.get("max_burst_kbps"),
    }
    return {name: str(value * 1000) if value else None for name, value in kilobits.items()}


def rows(
    policy: Document | None,
    owner: tuple[str, str],
    port: Document,
    *,
    floating: tuple[str, str] | None = None,
    is_queued: bool = False,
) -> Iterator[Row]:
    """`owner` is an external id. `floating` is an address, and the port on whose host it is."""
    if policy is None:
        return
    for direction, side, end in (("egress", "inport", "src"), ("ingress", "outport", "dst")):
        limit, mark = (_rule(policy, t, direction) for t in ("bandwidth_limit", "dscp_marking"))
        bandwidth = {"rate": limit.get("max_kbps"), "burst": limit.get("max_burst_kbps") or None}
        if not bandwidth["rate"] or (is_queued and direction == "egress"):
            bandwidth = {}
        if not bandwidth and not mark:
            continue
        match = f'{side} == "{port["id"]}"'
        if floating:
            match += f' && ip4.{end} == {floating[0]} && is_chassis_resident("{floating[1]}")'
        columns = {
            "priority": _FLOATING_IP_PRIORITY if floating else _PORT_PRIORITY,
            "direction": "from-lport" if direction == "egress" else "to-lport",
            "match": match,
            "bandwidth": bandwidth,
            "action": {"dscp": mark.get("dscp_mark")},
            "external_ids": dict([owner]),
        }
        key = QOS, owner[1], str(columns["direction"])
        yield Row(key, columns, [(switch_key(port["network_id"]), "qos_rules")])
