"""The tunnel network types: VXLAN, Geneve and GRE."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, ClassVar

from oslo_config import cfg, types

from ml2core.api import (
    ConfigError,
    IdPool,
    NoNetworkAvailable,
    PoolUsage,
    Segment,
    TunnelIdInUse,
    TypeDriver,
)

from .common import check_id, give_back, parse_range, refuse, usage

if TYPE_CHECKING:
    from sqlalchemy.orm import Session

_LARGEST_VNI = 2**24 - 1
_LARGEST_GRE_KEY = 2**32 - 1
_IP_HEADER = {4: 20, 6: 40}
_SMALLEST_MTU = 68


class _IdRange(types.String):
    def __init__(self, largest: int) -> None:
        super().__init__()
        self._largest = largest

    def __call__(self, value: object) -> str:
        if text := super().__call__(value):
            parse_range(text, self._largest)
        return text


def _ranges_option(name: str, largest: int, default: list[str]) -> cfg.Opt:
    summary = f"MIN:MAX for each range of ids to allocate, from 1 to {largest}."
    return cfg.ListOpt(name, item_type=_IdRange(largest), default=default, help=summary)


def _outer_mtu(conf: cfg.ConfigOpts) -> int:
    return int(min(conf.global_physnet_mtu, conf.ml2.path_mtu or conf.global_physnet_mtu))


class _TunnelTypeDriver(TypeDriver):
    network_type: ClassVar[str]
    ranges_option: ClassVar[str] = "vni_ranges"
    largest: ClassVar[int] = _LARGEST_VNI
    takes_turns = False

    @abstractmethod
    def overhead(self, conf: cfg.ConfigOpts) -> int:
        """The bytes between the outer IP header and the inner one."""

    def check_config(self, conf: cfg.ConfigOpts) -> None:
        if (lacking := _SMALLEST_MTU - self._mtu(conf)) > 0:
            outer = _outer_mtu(conf)
            is_path = outer == conf.ml2.path_mtu
            raise ConfigError(
                f"{'[ml2] path_mtu' if is_path else '[DEFAULT] global_physnet_mtu'}: {outer} "
                f"leaves no room for packets in a tunnel. Write at least {outer + lacking}."
            )

    def initialize(self) -> None:
        entries = self.core.conf[f"ml2_type_{self.network_type}"][self.ranges_option]
        self._ranges = [parse_range(entry, self.largest) for entry in entries]

    def get_type(self) -> str:
        return self.network_type

    def is_partial_segment(self, segment: Segment) -> bool:
        return segment.get("segmentation_id") is None

    def validate_provider_segment(self, segment: Segment) -> None:
        refuse(segment, "physical_network")
        check_id(segment, self.largest)

    def reserve_provider_segment(
        self, session: Session, segment: Segment, filters: Mapping[str, Any] | None = None
    ) -> Segment:
        number = segment.get("segmentation_id")
        if number is None:
            if chosen := self.allocate_tenant_segment(session):
                return chosen
            raise NoNetworkAvailable(
                f"No {self.network_type} id is free. Delete a network, or widen "
                f"[ml2_type_{self.network_type}] {self.ranges_option}."
            )
        if not self._pool().take(number):
            raise TunnelIdInUse(
                f"The {self.network_type} id {number} is in use, or was freed and is held until "
                "a driver has received that change."
            )
        return self._segment(number)

    def allocate_tenant_segment(
        self, session: Session, filters: Mapping[str, Any] | None = None
    ) -> Segment | None:
        number = self._pool().take_free(self._ranges) if self._ranges else None
        return None if number is None else self._segment(number)

    def release_segment(self, session: Session, segment: Segment) -> None:
        give_back(self._pool(), segment["segmentation_id"], segment)

    def get_mtu(self, physical: str | None) -> int:
        return self._mtu(self.core.conf)

    def get_pool_usage(self) -> list[PoolUsage]:
        return [usage(None, self._pool(), self._ranges)] if self._ranges else []

    def _mtu(self, conf: cfg.ConfigOpts) -> int:
        return _outer_mtu(conf) - _IP_HEADER[conf.ml2.overlay_ip_version] - self.overhead(conf)

    def _pool(self) -> IdPool:
        return self.core.pool(self.network_type, exclusive=False)

    def _segment(self, number: int) -> Segment:
        return {
            "network_type": self.network_type,
            "physical_network": None,
            "segmentation_id": number,
            "mtu": self.get_mtu(None),
        }


class VxlanTypeDriver(_TunnelTypeDriver):
    """VXLAN overlay networks."""

    network_type = "vxlan"
    options = {
        "ml2_type_vxlan": [_ranges_option("vni_ranges", _LARGEST_VNI, [f"1:{_LARGEST_VNI}"])]
    }

    def overhead(self, conf: cfg.ConfigOpts) -> int:
        return 30


class GeneveTypeDriver(_TunnelTypeDriver):
    """Geneve overlay networks."""

    network_type = "geneve"
    options = {
        "ml2_type_geneve": [
            _ranges_option("vni_ranges", _LARGEST_VNI, []),
            cfg.IntOpt(
                "max_header_size",
                default=30,
                min=30,
                max=282,
                help="The bytes of the UDP, Geneve and inner Ethernet headers, options included.",
            ),
        ]
    }

    def overhead(self, conf: cfg.ConfigOpts) -> int:
        return int(conf.ml2_type_geneve.max_header_size)


class GreTypeDriver(_TunnelTypeDriver):
    """GRE overlay networks."""

    network_type = "gre"
    ranges_option = "tunnel_id_ranges"
    largest = _LARGEST_GRE_KEY
    options = {"ml2_type_gre": [_ranges_option("tunnel_id_ranges", _LARGEST_GRE_KEY, [])]}

    def overhead(self, conf: cfg.ConfigOpts) -> int:
        return 22
