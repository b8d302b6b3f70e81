"""L2 agents' calls about the devices on their hosts."""

import re
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

import sqlalchemy as sa

from ml2core.api import ApiError, Document, RequestContext, ResourceDict, chunks, constants, stored
from ml2core.db import tables
from ml2core.engine.write import Write
from ml2core.plugin.binding.model import HOST, VNIC_TYPE, Binding
from ml2core.plugin.binding.provisioning import try_each
from ml2core.plugin.ml2 import Ml2Plugin

from ..arguments import as_service, checked
from . import incoming
from .wiring import stamp

_Options = Mapping[str, Any]
_ports = tables.ports.c
_MAC = re.compile(r"[0-9a-f]{2}(:[0-9a-f]{2}){5}")
_FUNCTION = re.compile(rf"(?P<mac>{_MAC.pattern})-(?P<slot>.+)")
# A device's name holds the first 11 characters of its port's id.
_ID = re.compile(r"(?:tap|qvo|qvb|qbr|vhu)?([0-9a-f]{8}-[0-9a-f-]{2,27})")
_SHORTEST_ID = 11
_PORT_KEYS = (
    *("network_id", "mac_address", "admin_state_up", "fixed_ips", "device_owner"),
    *("allowed_address_pairs", "revision_number", "status", "device_id", "project_id"),
)


class _Device(NamedTuple):
    name: str
    #: An SR-IOV agent sends it beside a MAC address, which ports of several networks may share.
    pci_slot: str | None = None


class DeviceCalls:
    """A device is a port's id, a device's name, a MAC address, or a MAC and a PCI slot."""

    def __init__(self, plugin: Ml2Plugin) -> None:
        self._plugin = plugin
        self.methods = (
            self.get_device_details,
            self.get_devices_details_list,
            self.get_devices_details_list_and_failed_devices,
            self.get_network_details,
            self.get_ports_by_vnic_type_and_host,
            self.update_device_down,
            self.update_device_list,
            self.update_device_up,
        )

    def get_device_details(
        self, context: RequestContext, device: Any, host: Any = None, **_: Any
    ) -> ResourceDict:
        return self.get_devices_details_list(context, [device], host)[0]

    def get_devices_details_list(
        self, context: RequestContext, devices: Any, host: Any = None, **options: Any
    ) -> list[ResourceDict]:
        """With `incoming`, an agent also gets the details of ports that are moving to its host."""
        plugin, context = self._plugin, as_service(context)
        asked, host = _parse(devices), _host(host)
        ports = self._find(asked, host)
        bindings = {port["id"]: Binding.of(port) for port in ports.values()}
        if unbound := [key for key, b in bindings.items() if b.is_on(host) and not b.is_bound]:
            for some in chunks(unbound):
                plugin.binder.retry(context, _ports.id.in_(some))
            ports = self._find(asked, host)
        ours = {p["id"]: p for p in ports.values() if Binding.of(p).is_bound_on(host)}
        if starting := [key for key, port in ours.items() if _being_wired(port) != port]:
            try_each(
                starting, lambda ids: plugin.provisioning.edit(context, ids, _being_wired, host)
            )
            fresh = plugin.engine.get("port", ours).values()
            ours = {p["id"]: p for p in fresh if Binding.of(p).is_bound_on(host)}
        details = self._details(context, ours.values(), {})
        if host and _is_set(options, "incoming"):
            details |= self._incoming_details(context, ports.values(), host)
        if not _is_set(options, "stamps"):
            for one in details.values():
                del one["stamp"]
        return [{"device": d.name, **_reply(ports.get(d), details, host)} for d in asked]

    def get_devices_details_list_and_failed_devices(
        self, context: RequestContext, devices: Any, host: Any = None, **_: Any
    ) -> dict[str, list[Any]]:
        details = self.get_devices_details_list(context, devices, host)
        return {"devices": details, "failed_devices": []}

    def get_network_details(self, context: RequestContext, network: Any, **_: Any) -> ResourceDict:
        return self._plugin.engine.view(
            as_service(context), "network", checked("network", network, str)
        )

    def get_ports_by_vnic_type_and_host(
        self, context: RequestContext, vnic_type: Any, host: Any, **_: Any
    ) -> list[ResourceDict]:
        filters = {
            VNIC_TYPE: [checked("vnic_type", vnic_type, str)],
            HOST: [checked("host", host, str)],
        }
        return self._plugin.engine.search(as_service(context), "port", filters)

    def update_device_up(
        self, context: RequestContext, device: Any, host: Any = None, **options: Any
    ) -> None:
        if failed := self._set_up(context, _parse([device]), _host(host), options):
            raise failed.popitem()[1]

    def update_device_down(
        self, context: RequestContext, device: Any, host: Any = None, **_: Any
    ) -> dict[str, Any]:
        replies, failed = self._set_down(context, _parse([device]), _host(host))
        if failed:
            raise failed.popitem()[1]
        return replies[0]

    def update_device_list(
        self,
        context: RequestContext,
        devices_up: Any = None,
        devices_down: Any = None,
        host: Any = None,
        **options: Any,
    ) -> dict[str, list[Any]]:
        devices_up, devices_down = ([] if d is None else d for d in (devices_up, devices_down))
        up, down, host = _parse(devices_up), _parse(devices_down), _host(host)
        not_up = self._set_up(context, up, host, options)
        replies, not_down = self._set_down(context, down, host)
        return {
            "devices_up": [d for d, n in zip(devices_up, up, strict=True) if n not in not_up],
            "failed_devices_up": [d for d, n in zip(devices_up, up, strict=True) if n in not_up],
            "devices_down": replies,
            "failed_devices_down": [
                d for d, n in zip(devices_down, down, strict=True) if n in not_down
            ],
        }

    def _set_up(
        self, context: RequestContext, asked: list[_Device], host: str | None, options: _Options
    ) -> dict[_Device, ApiError]:
        plugin, context = self._plugin, as_service(context)
        wants_tunnels = _is_set(options, "refresh_tunnels") | _is_set(options, "agent_restarted")
        is_wired = _is_set(options, "incoming")
        found = self._find(asked, host)
        ports = {n: p for n, p in found.items() if Binding.of(p).is_bound_on(host)}
        if host:
            self._set_up_elsewhere(context, found.values(), host, is_wired)
        failed = try_each(
            {port["id"] for port in ports.values()},
            lambda ids: plugin.provisioning.complete(context, ids, constants.L2_AGENT_ENTITY, host),
        )
        # An agent that wires an ACTIVE port has lost what it knew, however long ago it started.
        forgotten = defaultdict(set)
        for port in ports.values():
            if wants_tunnels or port["status"] == constants.PORT_STATUS_ACTIVE:
                forgotten[Binding.of(port).host].add(port["network_id"])
        for port_host, network_ids in forgotten.items():
            plugin.refreshes.of_networks(context, port_host, network_ids)
        return {d: failed[port["id"]] for d, port in ports.items() if port["id"] in failed}

    def _set_up_elsewhere(
        self, context: RequestContext, ports: Collection[Document], host: str, is_wired: bool
    ) -> None:
        """An agent that did not ask for incoming ports has only seen the device."""
        moving = [port for port in ports if not Binding.of(port).is_on(host)]
        ids = [port["id"] for port in moving if port["device_owner"].startswith("compute:")]

        def work(write: Write) -> None:
            incoming.announce_devices(write, ids, host)
            if is_wired:
                incoming.note_status(write, ids, host, constants.PORT_STATUS_ACTIVE)

        if ids:
            self._plugin.engine.write(context, work)

    def _set_down(
        self, context: RequestContext, asked: list[_Device], host: str | None
    ) -> tuple[list[dict[str, Any]], dict[_Device, ApiError]]:
        ports, context = self._find(asked, host), as_service(context)
        if host and (ids := [p["id"] for p in ports.values() if Binding.inactive_of(p)]):
            down = constants.PORT_STATUS_DOWN
            self._plugin.engine.write(context, lambda w: incoming.note_status(w, ids, host, down))
        refusals = try_each(
            {port["id"] for port in ports.values() if Binding.of(port).is_on(host)},
            lambda ids: self._plugin.provisioning.edit(context, ids, _unwired, host),
        )
        failed = {n: refusals[port["id"]] for n, port in ports.items() if port["id"] in refusals}
        return [{"device": n.name, "exists": n in ports} for n in asked if n not in failed], failed

    def _find(self, asked: Sequence[_Device], host: str | None) -> dict[_Device, Document]:
        """The port that each device is. A name that fits several means the one on the host."""
        keys = {device: key for device in asked if (key := _search_key(device.name))}
        candidates: dict[str, dict[str, Document]] = defaultdict(dict)
        # SQLite limits how deep a statement's conditions may nest.
        for some in chunks(set(keys.values()), 250):
            where = sa.or_(*map(_matching, some))
            for port in self._plugin.engine.find("port", where):
                for short in (port["mac_address"], port["id"][:_SHORTEST_ID]):
                    candidates[short][port["id"]] = port
        found = {}
        for device, key in keys.items():
            if function := _FUNCTION.fullmatch(device.name):
                fitting = [p for p in candidates[key].values() if _slot(p) == function["slot"]]
            elif _MAC.fullmatch(key):
                fitting = _in_slot(list(candidates[key].values()), device.pci_slot)
            else:
                fitting = [
                    p for i, p in candidates[key[:_SHORTEST_ID]].items() if i.startswith(key)
                ]
            if len(fitting) > 1:
                fitting = [port for port in fitting if Binding.of(port).is_on(host)]
            if len(fitting) == 1:
                found[device] = fitting[0]
        return found

    def _incoming_details(
        self, context: RequestContext, ports: Collection[Document], host: str
    ) -> dict[str, ResourceDict]:
        if not (bindings := incoming.bindings_on(self._plugin.engine, ports, host)):
            return {}
        moving = {port["id"]: port for port in ports if port["id"] in bindings}
        return {
            port_id: one | {"incoming": True, "status": incoming.status_on(moving[port_id], host)}
            for port_id, one in self._details(context, moving.values(), bindings).items()
        }

    def _details(
        self, context: RequestContext, ports: Collection[Document], bindings: Mapping[str, Binding]
    ) -> dict[str, ResourceDict]:
        """`bindings` take the place of these ports' own."""
        engine = self._plugin.engine
        found = engine.get("network", {port["network_id"] for port in ports})
        networks = {n["id"]: n for n in engine.views(context, "network", list(found.values()))}
        details = {}
        for port, view in zip(ports, engine.views(context, "port", list(ports)), strict=True):
            if network := networks.get(port["network_id"]):
                binding = bindings.get(port["id"]) or Binding.of(port)
                details[port["id"]] = _describe(view, network, binding) | _of_trunk(port, view)
                details[port["id"]]["stamp"] = stamp(port, view)
        return details


def _reply(
    port: Document | None, details: Mapping[str, ResourceDict], host: str | None
) -> ResourceDict:
    if port is None:
        return {}
    binding = Binding.of(port)
    is_elsewhere = binding.is_bound and not binding.is_on(host)
    return details.get(port["id"]) or ({"no_active_binding": True} if is_elsewhere else {})


def _of_trunk(port: Document, view: ResourceDict) -> ResourceDict:
    facts = {"trunk_details": view.get("trunk_details"), "parent_port_id": stored.parent_of(port)}
    return {key: value for key, value in facts.items() if value}


def _describe(port: ResourceDict, network: ResourceDict, binding: Binding) -> ResourceDict:
    segment = binding.segments[-1]
    return {
        **{key: port[key] for key in _PORT_KEYS},
        **{key: segment[key] for key in ("network_type", "segmentation_id", "physical_network")},
        "port_id": port["id"],
        "host": binding.host,
        "profile": binding.profile,
        "mtu": network["mtu"],
        "port_security_enabled": port.get("port_security_enabled", True),
        # None, unlike [], says that the server has no security groups.
        "security_groups": port.get("security_groups"),
        "qos_policy_id": port.get("qos_policy_id"),
        "qos_network_policy_id": network.get("qos_policy_id"),
        "propagate_uplink_status": port.get("propagate_uplink_status", False),
    }


def _being_wired(port: Document) -> Document:
    """An ACTIVE port stays so: peers would drop its addresses whenever its agent asked again."""
    if not port["admin_state_up"]:
        return port | {"status": constants.PORT_STATUS_DOWN}
    if port["status"] == constants.PORT_STATUS_ACTIVE or not Binding.of(port).is_bound:
        return port
    return port | {"status": constants.PORT_STATUS_BUILD}


def _unwired(port: Document) -> Document:
    """Whoever completes a block that is still there must not make the port ACTIVE."""
    blocks = sorted({*port["_blocks"], constants.L2_AGENT_ENTITY}) if port["_blocks"] else []
    return port | {"status": constants.PORT_STATUS_DOWN, "_blocks": blocks}


def _parse(devices: object) -> list[_Device]:
    listed = checked("devices", devices, list[str | tuple[str, str | None]])
    return [_Device(each) if isinstance(each, str) else _Device(*each) for each in listed]


def _host(host: object) -> str | None:
    return checked("host", host, str | None) or None


def _is_set(options: _Options, name: str) -> bool:
    return bool(checked(name, options.get(name), bool | None))


def _in_slot(ports: list[Document], pci_slot: str | None) -> list[Document]:
    """Of the ports with one MAC address. Where none names a slot, the address alone decides."""
    if not pci_slot or not any(map(_slot, ports)):
        return ports
    return [port for port in ports if _slot(port) == pci_slot]


def _slot(port: Document) -> object:
    return Binding.of(port).profile.get("pci_slot")


def _search_key(name: str) -> str | None:
    """A MAC address, or the start of an id."""
    name = name.lower()
    if function := _FUNCTION.fullmatch(name):
        return function["mac"]
    if _MAC.fullmatch(name):
        return name
    match = _ID.fullmatch(name)
    return match[1] if match else None


def _matching(key: str) -> sa.ColumnElement[bool]:
    # A range, since SQLite would not use the index for LIKE.
    return _ports.mac_address == key if _MAC.fullmatch(key) else _ports.id.between(key, f"{key}~")
