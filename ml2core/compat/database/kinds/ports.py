"""Ports, with their addresses and bindings. Nothing is bound again."""

from collections.abc import Iterator, Mapping
from operator import itemgetter

from ml2core.api import BindingLevel, Document, constants, stored
from ml2core.plugin.binding.model import Binding

from ..conversion import Conversion, Page, as_segment, flags, mac, pick
from ..source import Row
from . import dns, ovn, qos, routers, trunks
from .networks import PORT_SECURITY, port_security
from .security_groups import SECURITY_GROUPS


def _ports(page: Page) -> Iterator[Document]:
    addresses = page.many("ipallocations", "port_id")
    pairs = page.many("allowedaddresspairs", "port_id")
    options = page.many("extradhcpopts", "port_id")
    secured = page.value("portsecuritybindings", "port_id", "port_security_enabled")
    groups = page.values("securitygroupportbindings", "port_id", "security_group_id")
    policies = qos.policies_of(page, "qos_port_policy_bindings", "port_id")
    blocks = page.values("provisioningblocks", "standard_attr_id", "entity", "standard_attr_id")
    names = page.one("portdnses", "port_id")
    in_trunks = trunks.memberships(page)
    bindings, on_ovn = _Bindings(page), ovn.Ports(page)
    centralized = routers.centralized(page, key="device_id")
    for row, port in page:
        own_id = row["id"]
        port |= pick(row, "network_id", "status", "device_id", "device_owner")
        port |= flags(row, "admin_state_up") | port_security(secured.get(own_id))
        port |= dns.names(names.get(own_id)) | in_trunks.get(own_id, {})
        if row["ip_allocation"]:
            port["ip_allocation"] = row["ip_allocation"]
        port |= {
            "mac_address": mac(row["mac_address"]),
            "fixed_ips": sorted(
                (pick(each, "subnet_id", "ip_address") for each in addresses[own_id]),
                key=itemgetter("ip_address", "subnet_id"),
            ),
            "allowed_address_pairs": [
                {"mac_address": mac(each["mac_address"]), "ip_address": each["ip_address"]}
                for each in pairs[own_id]
            ],
            "extra_dhcp_opts": [
                pick(each, "opt_name", "opt_value", "ip_version") for each in options[own_id]
            ],
            "security_groups": groups[own_id],
            "qos_policy_id": policies.get(own_id),
            "_blocks": blocks[row["standard_attr_id"]],
        }
        port = on_ovn.adopted(bindings.stored_in(port))
        if row["device_owner"] in routers.HELPER_OWNERS:
            page.report.lose(routers.DISTRIBUTED, "port", own_id)
        elif row["device_id"] in centralized and row["device_owner"].startswith("network:"):
            yield routers.as_plain_port(port)
        else:
            yield port


class _Bindings:
    """Those of a page of ports."""

    def __init__(self, page: Page) -> None:
        self._page = page
        self._rows = page.many("ml2_port_bindings", "port_id")
        self._levels = page.many("ml2_port_binding_levels", "port_id")
        self._trusted = page.value("porttrusted", "port_id", "trusted")
        used = (level["segment_id"] for levels in self._levels.values() for level in levels)
        self._segments = {
            row["id"]: as_segment(row) for row in page.source.having("networksegments", "id", used)
        }
        self._drivers: Mapping[str, object] = page.server.drivers.mechanisms.drivers

    def stored_in(self, port: Document) -> Document:
        active, inactive = Binding("", constants.VNIC_NORMAL, {}), []
        for row in self._rows[port["id"]]:
            if row["status"] == "ACTIVE":
                active = self._binding(row)
            else:
                inactive.append(self._binding(row))
        return stored.with_bindings(port, [each.stored_in({}) for each in (active, *inactive)])

    def _binding(self, row: Row) -> Binding:
        port_id = row["port_id"]
        profile = self._page.json_object(row["profile"], "The profile of port", port_id)
        details = self._page.json_object(row["vif_details"], "The vif_details of port", port_id)
        if self._trusted.get(port_id) is not None:
            profile["trusted"] = bool(self._trusted[port_id])
        binding = Binding(row["host"], row["vnic_type"], profile, row["vif_type"], details)
        levels = self._levels_on(port_id, row["host"])
        return binding.bound(row["vif_type"], details, levels) if levels else binding

    def _levels_on(self, port_id: str, host: str) -> list[BindingLevel]:
        rows = sorted(self._levels[port_id], key=itemgetter("level"))
        levels: list[BindingLevel] = [
            {"bound_driver": row["driver"], "bound_segment": self._segments[row["segment_id"]]}
            for row in rows
            if row["host"] == host and row["segment_id"]
        ]
        for driver in {level["bound_driver"] for level in levels} - self._drivers.keys():
            self._page.report.warn(
                f"Ports are bound by {driver}, which [ml2] mechanism_drivers lacks. They keep "
                "their bindings, but that driver gets no change and binds no new port."
            )
        return levels


CONVERSIONS = (
    Conversion(
        "ports",
        "port",
        _ports,
        attributes={
            "port_security_enabled": PORT_SECURITY,
            "security_groups": SECURITY_GROUPS,
            **dns.ATTRIBUTES,
        },
        checked=("extra_dhcp_opts",),
    ),
)
