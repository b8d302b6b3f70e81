"""What an agent reports for Placement, and the providers and traits that follow from it."""

from __future__ import annotations

import re
import uuid
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from . import parsers
from .contexts import ResourceDict
from .errors import ConfigError

if TYPE_CHECKING:
    from oslo_config import cfg

__all__ = ["configurations", "provider_id", "with_options"]

BANDWIDTHS = "resource_provider_bandwidths"
HYPERVISORS = "resource_provider_hypervisors"
DEFAULTS = "resource_provider_inventory_defaults"
_PACKETS = "resource_provider_packet_processing"

BANDWIDTH_CLASSES = {
    "egress": "NET_BW_EGR_KILOBIT_PER_SEC",
    "ingress": "NET_BW_IGR_KILOBIT_PER_SEC",
}
PACKET_CLASSES = {
    "any": "NET_PACKET_RATE_KILOPACKET_PER_SEC",
    "egress": "NET_PACKET_RATE_EGR_KILOPACKET_PER_SEC",
    "ingress": "NET_PACKET_RATE_IGR_KILOPACKET_PER_SEC",
}
_PACKET_DIRECTIONS = {
    f"{_PACKETS}_without_direction": ("any",),
    f"{_PACKETS}_with_direction": ("egress", "ingress"),
}
TUNNEL_TRAIT = "CUSTOM_NETWORK_TUNNEL_PROVIDER"
MAX_AMOUNT = 2**31 - 1

#: By resource class. None means that the provider has none of it.
Inventories = dict[str, dict[str, float] | None]


def provider_id(namespace: uuid.UUID, hypervisor: str, device: str | None = None) -> str:
    """The UUID of a device's provider or, with no device, of the agent's."""
    return str(uuid.uuid5(namespace, hypervisor if device is None else f"{hypervisor}:{device}"))


def trait(kind: str, name: str) -> str:
    """`kind` is PHYSNET or VNIC_TYPE."""
    return "CUSTOM_" + re.sub("[^0-9A-Za-z]+", "_", f"{kind}_{name}").upper()


def allocated_providers(port: Mapping[str, Any]) -> set[str]:
    """Those in the `allocation` of the binding profile. Raises `ValueError` for a bad one."""
    allocation = port["binding:profile"].get("allocation") or {}
    providers = allocation.values() if isinstance(allocation, dict) else [allocation]
    return set(map(parsers.identifier, providers))


@dataclass(frozen=True)
class Report:
    """The checked Placement keys of a heartbeat."""

    #: By hypervisor and device. The device None stands for the agent itself.
    inventories: dict[tuple[str, str | None], Inventories]

    @classmethod
    def of(cls, agent: ResourceDict) -> Report:
        """Raises `ValueError`, with the key and the reason."""
        reported = agent["configurations"]
        hypervisors = _entries(reported, HYPERVISORS, parsers.text(200, min_length=1))
        found: dict[tuple[str, str | None], Inventories] = {}
        bandwidths = _inventories(reported, BANDWIDTHS, BANDWIDTH_CLASSES, DEFAULTS)
        for device, inventories in bandwidths.items():
            hypervisor = hypervisors.get(device) or str(agent["host"])
            found.setdefault((hypervisor, None), {})
            found[hypervisor, device] = inventories
        for key, directions in _PACKET_DIRECTIONS.items():
            classes = {way: PACKET_CLASSES[way] for way in directions}
            rates = _inventories(reported, key, classes, f"{_PACKETS}_inventory_defaults")
            for hypervisor, inventories in rates.items():
                if any(inventories.values()) or (hypervisor, None) in found:
                    found.setdefault((hypervisor, None), {}).update(inventories)
        return cls(found)


def _inventories(
    reported: Mapping[str, Any], key: str, classes: Mapping[str, str], defaults_key: str
) -> dict[str, Inventories]:
    defaults = _parsed(defaults_key, _parse_defaults, reported.get(defaults_key) or {})
    amount = parsers.optional(parsers.integer(0, MAX_AMOUNT))
    parse_totals = parsers.record(dict.fromkeys(classes, amount), optional_keys=classes)

    def parse(value: Any) -> Inventories:
        totals = parse_totals(value)
        if any(0 < (total or 0) < defaults.get("reserved", 0) for total in totals.values()):
            raise ValueError(f"it has less than the {defaults['reserved']} that are reserved")
        return {
            name: {**defaults, "total": totals[way]} if totals.get(way) else None
            for way, name in classes.items()
        }

    return _entries(reported, key, parse)


def _entries(reported: Mapping[str, Any], key: str, parse: Callable[[Any], Any]) -> dict[str, Any]:
    entries = {} if reported.get(key) is None else reported[key]
    if not isinstance(entries, dict) or "" in entries:
        raise ValueError(f"{key}: {entries!r:.80} is not an object with an entry for each name")
    return {name: _parsed(f"{key}: {name}", parse, entries[name]) for name in sorted(entries)}


def _parsed(where: str, parse: Callable[[Any], Any], value: Any) -> Any:
    try:
        return parse(value)
    except ValueError as error:
        raise ValueError(f"{where}: {error}") from None


def _ratio(value: Any) -> float:
    if not re.fullmatch(r"[0-9]{1,9}(\.[0-9]*)?|\.[0-9]+", str(value)):
        raise ValueError(f"{value!r:.80} is not a number from 0 up")
    return float(value)


def _parse_defaults(value: Any) -> dict[str, float]:
    fields: dict[str, Callable[[Any], Any]] = {
        "allocation_ratio": _ratio,
        "reserved": parsers.integer(0, MAX_AMOUNT),
        **dict.fromkeys(("min_unit", "max_unit", "step_size"), parsers.integer(1, MAX_AMOUNT)),
    }
    return parsers.record(fields, optional_keys=fields)(value)


def tunnel_option() -> cfg.Opt:
    from oslo_config import cfg

    return cfg.StrOpt(
        "tunnelled_network_rp_name",
        default="rp_tunnelled",
        help=f"The device in {BANDWIDTHS} that represents the tunnels. It must be the same on "
        "every host.",
    )


def with_options(options: Mapping[str, list[cfg.Opt]], section: str) -> dict[str, list[cfg.Opt]]:
    """A datapath's `options`, with the `resource_provider_*` ones added to its section."""
    from oslo_config import cfg

    own: list[cfg.Opt] = [
        cfg.ListOpt(
            BANDWIDTHS,
            default=[],
            help="DEVICE:EGRESS:INGRESS in kbit/s, for Placement. Either number may be empty.",
        ),
        cfg.DictOpt(
            HYPERVISORS,
            default={},
            help="DEVICE:NAME, where Placement does not know the hypervisor by the agent's host.",
        ),
        cfg.StrOpt(
            "resource_provider_default_hypervisor",
            help=f"The hypervisor of the devices that {HYPERVISORS} leaves out.",
        ),
        cfg.DictOpt(
            DEFAULTS,
            default={"allocation_ratio": "1.0", "min_unit": "1", "step_size": "1", "reserved": "0"},
            help="The settings of each inventory in Placement: allocation_ratio, min_unit, "
            "max_unit, reserved, step_size.",
        ),
    ]
    added = {section: own, "ml2": [tunnel_option()]}
    return {name: [*options.get(name, ()), *added.get(name, ())] for name in {**options, **added}}


def configurations(conf: cfg.ConfigOpts, section: str, mapped: Collection[str]) -> dict[str, Any]:
    """The heartbeat's keys, from the ini file. `mapped` is the physical networks' devices."""
    options, devices = conf[section], [*mapped, conf.ml2.tunnelled_network_rp_name]
    default = options.resource_provider_default_hypervisor or conf.host
    try:
        bandwidths = _parsed(BANDWIDTHS, _parse_bandwidths, options[BANDWIDTHS])
        for key, named in ((BANDWIDTHS, bandwidths), (HYPERVISORS, options[HYPERVISORS])):
            for device in sorted(named.keys() - set(devices)):
                value = ",".join(each for each in _items(options[key]) if device in each)
                raise ValueError(
                    f"{key}: {value!r} names {device}, which no physical network is mapped to. "
                    f"Map it, or use one of: {', '.join(devices)}"
                )
        reported = {
            BANDWIDTHS: bandwidths,
            DEFAULTS: _parsed(DEFAULTS, _parse_defaults, options[DEFAULTS]),
            HYPERVISORS: {name: options[HYPERVISORS].get(name) or default for name in bandwidths},
        }
        Report.of({"host": conf.host, "configurations": reported})
    except ValueError as error:
        raise ConfigError(f"[{section}] {error}") from None
    return reported


def _items(value: list[str] | dict[str, str]) -> list[str]:
    return value if isinstance(value, list) else [f"{key}:{value[key]}" for key in value]


def _parse_bandwidths(items: list[str]) -> dict[str, dict[str, int | None]]:
    bandwidths: dict[str, dict[str, int | None]] = {}
    for item in items:
        device, *totals = (part.strip() for part in item.split(":"))
        if not device or len(totals) not in (0, 2) or not re.fullmatch("[0-9]*", "".join(totals)):
            raise ValueError(f"{item!r} is not DEVICE:EGRESS:INGRESS, in whole kbit/s")
        if device in bandwidths:
            raise ValueError(f"{item!r} gives {device} a second time")
        egress, ingress = (int(total) if total else None for total in totals or ("", ""))
        bandwidths[device] = {"egress": egress, "ingress": ingress}
    return bandwidths
