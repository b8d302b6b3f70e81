"""The VLAN network type."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from oslo_config import cfg, types

from ml2core.api import (
    IdPool,
    InvalidInput,
    NoNetworkAvailable,
    PoolUsage,
    Segment,
    TypeDriver,
    VlanIdInUse,
)

from .common import Range, check_id, give_back, parse_range, physical_mtu, usage

if TYPE_CHECKING:
    from sqlalchemy.orm import Session

_LARGEST = 4094


def _parse_entry(entry: str) -> tuple[str, Range]:
    """A name alone means every VLAN."""
    name, colon, span = (part.strip() for part in entry.partition(":"))
    if not 1 <= len(name) <= 64:
        raise ValueError(
            f"{entry!r} is not NAME or NAME:MIN:MAX, with a name of 1 to 64 characters"
        )
    return name, parse_range(span, _LARGEST) if colon else (1, _LARGEST)


class _Entry(types.String):
    def __call__(self, value: object) -> str:
        if text := super().__call__(value):
            _parse_entry(text)
        return text


class VlanTypeDriver(TypeDriver):
    """IEEE 802.1Q networks, with ids of their own on each physical network."""

    takes_turns = False
    options = {
        "ml2_type_vlan": [
            cfg.ListOpt(
                "network_vlan_ranges",
                item_type=_Entry(),
                default=[],
                help="NAME:MIN:MAX for each range of VLANs to allocate, used up in this order. A "
                "NAME alone gives 1 to 4094.",
            )
        ]
    }

    def initialize(self) -> None:
        self._ranges: dict[str, list[Range]] = {}
        for name, span in map(_parse_entry, self.core.conf.ml2_type_vlan.network_vlan_ranges):
            self._ranges.setdefault(name, []).append(span)

    def get_type(self) -> str:
        return "vlan"

    def is_partial_segment(self, segment: Segment) -> bool:
        return segment.get("segmentation_id") is None

    def validate_provider_segment(self, segment: Segment) -> None:
        check_id(segment, _LARGEST)
        physical = segment.get("physical_network")
        if physical and physical not in self._ranges:
            raise InvalidInput(
                f"provider:physical_network {physical!r} is not in [ml2_type_vlan] "
                f"network_vlan_ranges, which has: {', '.join(self._ranges) or 'none'}."
            )
        if not physical and not self.is_partial_segment(segment):
            raise InvalidInput(
                "A VLAN's provider:segmentation_id needs a provider:physical_network."
            )

    def reserve_provider_segment(
        self, session: Session, segment: Segment, filters: Mapping[str, Any] | None = None
    ) -> Segment:
        physical, number = segment.get("physical_network"), segment.get("segmentation_id")
        if physical and number is not None:
            if not self._pool(physical).take(number):
                raise VlanIdInUse(
                    f"VLAN {number} on physical network {physical} is in use, or was freed and "
                    "is held until a driver has received that change."
                )
            return self._segment(physical, number)
        if chosen := self._take_free([physical] if physical else list(self._ranges)):
            return chosen
        raise NoNetworkAvailable(
            f"No VLAN is free on {physical or 'any physical network'}. Delete a network, or widen "
            "[ml2_type_vlan] network_vlan_ranges."
        )

    def allocate_tenant_segment(
        self, session: Session, filters: Mapping[str, Any] | None = None
    ) -> Segment | None:
        return self._take_free(list(self._ranges))

    def release_segment(self, session: Session, segment: Segment) -> None:
        give_back(self._pool(segment["physical_network"]), segment["segmentation_id"], segment)

    def get_mtu(self, physical: str | None) -> int:
        return physical_mtu(self.core.conf, physical)

    def get_pool_usage(self) -> list[PoolUsage]:
        return [usage(name, self._pool(name), ranges) for name, ranges in self._ranges.items()]

    def _pool(self, physical: str) -> IdPool:
        return self.core.pool(f"vlan/{physical}", exclusive=False)

    def _take_free(self, candidates: list[str]) -> Segment | None:
        for physical in candidates:
            if number := self._pool(physical).take_free(self._ranges.get(physical, ())):
                return self._segment(physical, number)
        return None

    def _segment(self, physical: str, number: int) -> Segment:
        return {
            "network_type": "vlan",
            "physical_network": physical,
            "segmentation_id": number,
            "mtu": self.get_mtu(physical),
        }
