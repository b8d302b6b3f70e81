"""The DNS names and domains of other resources."""

from ml2core.api import Document

from ..report import Feature
from ..source import Row

_DNS = Feature(
    "dns",
    "Ports, networks and floating IPs lose their DNS names and domains.",
    "Give this server the dns driver that Neutron has in [ml2] extension_drivers.",
)
ATTRIBUTES = dict.fromkeys(("dns_name", "dns_domain", "dns_publish_fixed_ip"), _DNS)


def names(row: Row | None) -> Document:
    return {key: row[key].lower() for key in ("dns_name", "dns_domain") if row and row.get(key)}
