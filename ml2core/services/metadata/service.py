"""The service plugin that tells metadata agents whose address a request comes from."""

from ipaddress import IPv6Address, ip_address
from typing import Any

from ml2core.api import Filters, RequestContext, ServicePlugin, constants, parsers
from ml2core.rpc import as_service, checked, topics


class MetadataService(ServicePlugin):
    """Finds the server that asks for its metadata."""

    def initialize(self) -> None:
        self.core.bus.serve(topics.PLUGIN, [self.find_guest])

    def find_guest(
        self, context: RequestContext, address: Any, network_id: Any = None, router_id: Any = None
    ) -> dict[str, str] | None:
        """The device and project of the one port with this address, there or behind that router."""
        context = as_service(context)
        sender = _sender(parsers.parse_value("address", parsers.ip_address, address))
        if network_id is None:
            network_ids = self._networks_of(context, checked("router_id", router_id, str))
        else:
            network_ids = [checked("network_id", network_id, str)]
        if not sender or not network_ids:
            return None
        ports = self.core.get_resources(context, "port", {"network_id": network_ids, **sender})
        if len(ports) != 1:
            return None
        [port] = ports
        if not port["device_id"] or port["device_owner"].startswith("network:"):
            return None
        return {"instance_id": port["device_id"], "project_id": port["project_id"]}

    def _networks_of(self, context: RequestContext, router_id: str) -> list[str]:
        own = {"device_id": [router_id], "device_owner": [constants.DEVICE_OWNER_ROUTER_INTERFACE]}
        return [port["network_id"] for port in self.core.get_resources(context, "port", own)]


def _sender(text: str) -> Filters | None:
    """A link-local IPv6 address is no port's, but may have been formed from one's MAC."""
    address = ip_address(text)
    if not (isinstance(address, IPv6Address) and address.is_link_local):
        return {"fixed_ips": [f"ip_address={address}"]}
    octets = address.packed[8:]
    if octets[3:5] != b"\xff\xfe":
        return None
    return {"mac_address": [bytes([octets[0] ^ 2, *octets[1:3], *octets[5:]]).hex(":")]}
