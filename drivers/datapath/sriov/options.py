"""The options of sriov_agent.ini."""

import re
from collections.abc import Collection, Sequence
from typing import Any

from oslo_config import cfg, types

from ml2core.api import ConfigError

_DEVICE = r"\w[\w.-]{0,14}"
_PCI_SLOT = r"[0-9a-f]{4,}:[0-9a-f]{2}:[0-9a-f]{2}\.[0-7]"


class _Exclusion(types.String):
    #: In other lists, a semicolon is refused as a slip for a comma.
    has_semicolons = True

    def __call__(self, value: Any) -> Any:
        card, colon, listed = (part.strip() for part in value.partition(":"))
        slots = {slot.strip().lower() for slot in listed.split(";")} - {""}
        if not colon or not all(re.fullmatch(_PCI_SLOT, slot) for slot in slots):
            raise ValueError("an item is not DEVICE:PCI_SLOT;PCI_SLOT, such as eth1:0000:07:00.2")
        return card, slots


OPTIONS: dict[str, list[cfg.Opt]] = {
    "sriov_nic": [
        cfg.ListOpt(
            "physical_device_mappings",
            default=[],
            help="PHYSICAL_NETWORK:DEVICE for each SR-IOV card. A network may have several cards.",
        ),
        cfg.ListOpt(
            "exclude_devices",
            item_type=_Exclusion(),
            default=[],
            help="DEVICE:PCI_SLOT;PCI_SLOT for the virtual functions that the agent leaves alone.",
        ),
    ]
}


def physical_networks(option: str, items: Sequence[str]) -> dict[str, str]:
    """Each card's physical network. `option` is what errors call the list."""
    if not items:
        raise ConfigError(f"{option}: name at least one card, as PHYSICAL_NETWORK:DEVICE")
    networks: dict[str, str] = {}
    for item in items:
        network, _, card = (part.strip() for part in item.partition(":"))
        if not network or not re.fullmatch(_DEVICE, card, re.ASCII):
            raise ConfigError(f"{option}: {item!r} is not PHYSICAL_NETWORK:DEVICE")
        if card in networks:
            raise ConfigError(f"{option}: {item!r} gives {card} a second time")
        networks[card] = network
    return networks


def excluded_slots(items: Sequence[tuple[str, set[str]]], cards: Collection[str]) -> frozenset[str]:
    for card, _ in items:
        if card not in cards:
            raise ConfigError(f"[sriov_nic] exclude_devices: {card!r} has no physical network")
    return frozenset(slot for _, slots in items for slot in slots)
