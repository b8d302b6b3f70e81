"""Each network's metadata port. On every host, the metadata agent plugs a copy of it."""

import contextlib
from collections.abc import Iterable

from ml2core.api import Conflict, Core, Document, Write

from .resources import METADATA_OWNER, Resources, is_metadata


def provide(core: Core, network_id: str, write: Write) -> None:
    """Give the network that port, with an address on each IPv4 subnet that has DHCP."""
    if not (network := write.lock("network", [network_id]).get(network_id)):
        return
    device = {"device_owner": METADATA_OWNER, "device_id": f"ovnmeta-{network_id}"}
    found = write.find("port", core.store.columns("port")["device_id"] == device["device_id"])
    port = next((p for p in found if is_metadata(p) and p["network_id"] == network_id), None)
    if port is None:
        own = {"network_id": network_id, "project_id": network["project_id"], "fixed_ips": []}
        if "port_security_enabled" in core.store.show("network", network):
            own["port_security_enabled"] = False
        [port] = write.create("port", [own | device])
    subnets = write.get("subnet", network["subnets"])
    unwanted = {key for key, subnet in subnets.items() if not subnet["enable_dhcp"]}
    kept = [ip for ip in port["fixed_ips"] if ip["subnet_id"] not in unwanted]
    if kept != port["fixed_ips"]:
        port = write.update("port", port["id"], {"fixed_ips": kept})
    for subnet_id in _lacking(port, subnets.values()):
        # A subnet with no free address goes without metadata until it has one.
        with contextlib.suppress(Conflict):
            wanted = [*port["fixed_ips"], {"subnet_id": subnet_id}]
            port = write.update("port", port["id"], {"fixed_ips": wanted})


def _lacking(port: Document, subnets: Iterable[Document]) -> list[str]:
    """Over IPv6, guests reach the proxy by its link-local address."""
    served = {ip["subnet_id"] for ip in port["fixed_ips"]}
    needy = (each["id"] for each in subnets if each["enable_dhcp"] and each["ip_version"] == 4)
    return [each for each in needy if each not in served]


def unprovided(everything: Resources) -> list[str]:
    """The networks that are older than the setting, or whose port a user has deleted."""
    ports = {port["network_id"]: port for port in filter(is_metadata, everything.ports.values())}
    return [
        key
        for key, network in everything.networks.items()
        if key not in ports
        or _lacking(ports[key], filter(None, map(everything.subnets.get, network["subnets"])))
    ]
