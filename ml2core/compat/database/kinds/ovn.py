"""What differs in a cloud that Neutron has run on OVN. The driver `ovn` adopts its rows there."""

from ml2core.api import BindingLevel, Document, constants, stored
from ml2core.plugin.binding.model import Binding

from ..conversion import Page, as_segment
from ..report import Feature

_DRIVER = "ovn"
_OVN = Feature(
    "ovn",
    "OVN would get no further change to these networks, nor to their security groups.",
    "Add ovn to [ml2] mechanism_drivers.",
    optional=False,
)
_SPECIAL_PORTS = Feature(
    "ovn-special-ports",
    "VTEP gateways, ports on a DPU, and ports that have a parent but no trunk lose their traffic.",
)
#: The keys of `binding:profile` by which Neutron tells OVN of a subport.
_NESTING = ("parent_name", "tag")
_ROUTER_OWNERS = (constants.DEVICE_OWNER_ROUTER_GATEWAY, constants.DEVICE_OWNER_ROUTER_INTERFACE)
#: An interface keeps these when its cloud moves from agents to OVN.
_OLD_INTERFACE_OWNERS = (
    "network:router_interface_distributed",
    "network:ha_router_replicated_interface",
)


def known(page: Page, key: str = "id") -> set[str]:
    """The resources that Neutron has given to OVN. It keeps a revision number for each."""
    return set(page.many("ovn_revision_numbers", "resource_uuid", key))


def check_networks(page: Page) -> None:
    if _DRIVER not in page.server.drivers.mechanisms.drivers:
        for network_id in known(page):
            page.report.lose(_OVN, "network", network_id)


class Ports:
    """Gives a page's ports the bindings that they would have, had our driver made them."""

    def __init__(self, page: Page) -> None:
        self._page, self._known = page, known(page)
        self._is_subport = page.one("subports", "port_id") if self._known else {}

    def adopted(self, port: Document) -> Document:
        if port["id"] not in self._known:
            return port
        self._check(port)
        binding = Binding.of(port)
        if port["device_owner"] in _OLD_INTERFACE_OWNERS:
            port = port | {"device_owner": constants.DEVICE_OWNER_ROUTER_INTERFACE}
        if port["id"] in self._is_subport:
            return self._beside_parent(port).stored_in(port)
        # Neutron notes where a gateway or a moving address is at present. Here a host would pin it.
        if port["device_owner"] in _ROUTER_OWNERS or self._is_virtual(port):
            return Binding("", binding.vnic_type, binding.profile).stored_in(port) | {"_blocks": []}
        return port

    def _check(self, port: Document) -> None:
        page, binding = self._page, Binding.of(port)
        is_nested = "parent_name" in binding.profile and port["id"] not in self._is_subport
        is_vtep = "vtep-physical-switch" in binding.profile
        if is_nested or is_vtep or binding.vnic_type == "remote-managed":
            page.report.lose(_SPECIAL_PORTS, "port", port["id"])
        if port["name"].startswith("ovn-lb-vip-"):
            page.report.warn(
                "Octavia's OVN provider has load balancers. Their rows are left alone, but this "
                "server does not keep their members' floating IPs central, as Neutron does."
            )
        has_driver = _DRIVER in page.server.drivers.mechanisms.drivers
        is_metadata = port["device_id"].startswith("ovnmeta-") and port["fixed_ips"]
        if has_driver and is_metadata and not page.server.conf.ovn.ovn_metadata_enabled:
            page.report.warn(
                "Networks have metadata ports, but [ovn] ovn_metadata_enabled is false, so guests "
                "will lose their route to the metadata service. Set it as in Neutron."
            )

    def _is_virtual(self, port: Document) -> bool:
        binding = Binding.of(port)
        if binding.vif_type != constants.VIF_TYPE_UNBOUND:
            return False
        if not binding.host:
            return "parent_hostname" in binding.vif_details
        own = [ip["ip_address"] for ip in port["fixed_ips"]]
        own += [f"{each}/{128 if ':' in each else 32}" for each in own]
        return bool(self._page.source.having("allowedaddresspairs", "ip_address", own))

    def _beside_parent(self, port: Document) -> Binding:
        """Neutron marks a subport as plugged, with neither a host nor a driver."""
        source, own = self._page.source, Binding.of(port)
        profile = {key: value for key, value in own.profile.items() if key not in _NESTING}
        parents = source.having("ml2_port_bindings", "port_id", [stored.parent_of(port)])
        parent = next((row for row in parents if row["status"] == "ACTIVE"), None)
        if not parent or parent["vnic_type"] == "baremetal":
            return Binding("", own.vnic_type, profile)
        binding = Binding(parent["host"], own.vnic_type, profile)
        if parent["vif_type"] in constants.UNBOUND_VIF_TYPES:
            return binding
        segments = source.having("networksegments", "network_id", [port["network_id"]])
        first = min(segments, key=lambda row: (row["is_dynamic"], row["segment_index"]))
        level = BindingLevel(bound_driver=_DRIVER, bound_segment=as_segment(first))
        details = self._page.json_object(
            parent["vif_details"], "The vif_details of port", port["id"]
        )
        return binding.bound(parent["vif_type"], details, [level])
