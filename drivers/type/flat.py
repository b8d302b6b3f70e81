"""The flat network type."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from oslo_config import cfg

from ml2core.api import FlatNetworkInUse, IdPool, InvalidInput, Segment, TypeDriver

from .common import give_back, physical_mtu, refuse

if TYPE_CHECKING:
    from sqlalchemy.orm import Session


class FlatTypeDriver(TypeDriver):
    """One untagged network on each physical network."""

    takes_turns = False
    options = {
        "ml2_type_flat": [
            cfg.ListOpt(
                "flat_networks",
                default=["*"],
                help="The physical networks for flat networks: * for any, empty for none.",
            )
        ]
    }

    def get_type(self) -> str:
        return "flat"

    def is_partial_segment(self, segment: Segment) -> bool:
        return False

    def validate_provider_segment(self, segment: Segment) -> None:
        refuse(segment, "segmentation_id")
        physical, allowed = (
            segment.get("physical_network"),
            self.core.conf.ml2_type_flat.flat_networks,
        )
        if not physical:
            raise InvalidInput("A flat network needs a provider:physical_network.")
        if physical not in allowed and "*" not in allowed:
            raise InvalidInput(
                f"provider:physical_network {physical!r} is not in [ml2_type_flat] flat_networks, "
                f"which has: {', '.join(allowed) or 'none'}."
            )

    def reserve_provider_segment(
        self, session: Session, segment: Segment, filters: Mapping[str, Any] | None = None
    ) -> Segment:
        physical = segment["physical_network"]
        if not self._pool(segment).take(0):
            raise FlatNetworkInUse(
                f"Physical network {physical} has a flat network already, or its delete has not "
                "yet reached every driver."
            )
        return {**segment, "segmentation_id": None, "mtu": self.get_mtu(physical)}

    def allocate_tenant_segment(
        self, session: Session, filters: Mapping[str, Any] | None = None
    ) -> None:
        return None

    def release_segment(self, session: Session, segment: Segment) -> None:
        give_back(self._pool(segment), 0, segment)

    def get_mtu(self, physical: str | None) -> int:
        return physical_mtu(self.core.conf, physical)

    def _pool(self, segment: Segment) -> IdPool:
        return self.core.pool(f"flat/{segment['physical_network']}")
