"""Floating IPs and their port forwardings."""

from collections.abc import Iterator

from ml2core.api import Document

from ..conversion import Conversion, Page, pick, service
from ..source import Row
from . import dns, qos
from .routers import ROUTERS

_FORWARDING = service("port-forwarding", "These ports stop answering.", "port_forwarding")


def _subnet_of(addresses: list[Row], address: str | None) -> str | None:
    return next((each["subnet_id"] for each in addresses if each["ip_address"] == address), None)


def _floating_ips(page: Page) -> Iterator[Document]:
    policies = qos.policies_of(page, "qos_fip_policy_bindings", "fip_id")
    names = page.one("floatingipdnses", "floatingip_id")
    addresses = page.many("ipallocations", "port_id", key="fixed_port_id")
    networks = page.imported("network", (row["floating_network_id"] for row in page.rows))
    attached = page.values("routerports", "router_id", "port_id", key="router_id")
    ports = page.imported("port", (each for ids in attached.values() for each in ids))
    forwards = "port_forwarding" in page.server.engine.kinds
    for row, floating in page:
        if not (row["fixed_port_id"] or forwards):
            # Its router was there for its port forwardings.
            row |= {"router_id": None, "status": "DOWN"}
        own = [ports[each] for each in attached[row["router_id"]] if each in ports]
        reached = {ip["subnet_id"] for port in own for ip in port["fixed_ips"]}
        subnet_id = _subnet_of(addresses[row["fixed_port_id"]], row["fixed_ip_address"])
        floating |= pick(row, "floating_ip_address", "floating_network_id")
        floating |= pick(row, "fixed_ip_address", "router_id") | dns.names(names.get(row["id"]))
        yield floating | {
            "port_id": row["fixed_port_id"],
            "status": row["status"] or "DOWN",
            "qos_policy_id": policies.get(row["id"]),
            "qos_network_policy_id": networks[row["floating_network_id"]].get("qos_policy_id"),
            "_port_id": row["floating_port_id"],
            "_subnet_id": subnet_id if subnet_id in reached else None,
            "_router_ports": [port["id"] for port in own],
        }


def _forwardings(page: Page) -> Iterator[Document]:
    addresses = page.many("ipallocations", "port_id", key="internal_neutron_port_id")
    for row, forwarding in page:
        port_id = row["internal_neutron_port_id"]
        forwarding |= pick(row, "floatingip_id", "protocol", "internal_ip_address")
        for side in ("internal", "external"):
            first, last = row[f"{side}_port_start"], row[f"{side}_port_end"]
            forwarding[f"{side}_port"] = first if first == last else None
            forwarding[f"{side}_port_range"] = f"{first}:{last}"
        subnet_id = _subnet_of(addresses[port_id], row["internal_ip_address"])
        yield forwarding | {"internal_port_id": port_id, "_subnet_id": subnet_id}


CONVERSIONS = (
    Conversion("floatingips", "floatingip", _floating_ips, ROUTERS, dns.ATTRIBUTES),
    Conversion(
        "portforwardings", "port_forwarding", _forwardings, _FORWARDING, checked=("protocol",)
    ),
)
