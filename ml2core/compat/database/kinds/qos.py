"""QoS policies and their rules."""

import functools
from collections.abc import Iterator

from ml2core.api import Document

from ..conversion import Conversion, Page, pick
from ..report import Feature

_QOS = Feature(
    "qos",
    "Limits, marks and guarantees of bandwidth end.",
    "Add qos to [DEFAULT] service_plugins and to [ml2] extension_drivers.",
)
_RULES = {
    "bandwidth_limit": ("direction", "max_kbps", "max_burst_kbps"),
    "dscp_marking": ("dscp_mark",),
    "minimum_bandwidth": ("direction", "min_kbps"),
    "minimum_packet_rate": ("direction", "min_kpps"),
}


def policies_of(page: Page, table: str, column: str) -> dict[str, str]:
    """The policy of each resource that has one, by the table that binds them."""
    found = page.value(table, column, "policy_id")
    if "policy" in page.server.engine.kinds:
        return found
    for resource_id in found:
        page.report.lose(_QOS, table, resource_id)
    return {}


def _policies(page: Page) -> Iterator[Document]:
    defaults = page.one("qos_policies_default", "qos_policy_id")
    for row, policy in page:
        yield policy | {"is_default": row["id"] in defaults}


def _rules(names: tuple[str, ...], page: Page) -> Iterator[Document]:
    for row in page.rows:
        yield pick(row, "id", "qos_policy_id") | {name: row[name] or 0 for name in names}


CONVERSIONS = (
    Conversion("qos_policies", "policy", _policies, _QOS),
    *(
        Conversion(f"qos_{name}_rules", f"{name}_rule", functools.partial(_rules, columns), _QOS)
        for name, columns in _RULES.items()
    ),
)
