"""Reserve and release segments through the type drivers."""

import logging
import uuid
from collections.abc import Iterable, Mapping, Sequence
from typing import Final, cast

from oslo_config import cfg

from ml2core import config
from ml2core.api import (
    ConfigError,
    InvalidInput,
    NoNetworkAvailable,
    RequestContext,
    Segment,
    TypeDriver,
    TypeDriverError,
)
from ml2core.db.transaction import Transaction

from .loading import DriverManager, Sources, calling

LOG = logging.getLogger(__name__)

SEGMENT_KEYS: Final = ("network_type", "physical_network", "segmentation_id")


class TypeManager(DriverManager[TypeDriver]):
    group = "ml2core.type_drivers"
    option = "type_drivers"
    noun = "type driver"
    base = TypeDriver

    def __init__(self, conf: cfg.ConfigOpts, sources: Sources) -> None:
        super().__init__(conf, sources)
        self.by_type: dict[str, TypeDriver] = {}
        for name, driver in self.drivers.items():
            with self._starting(name, "failed in get_type()"):
                network_type = driver.get_type()
            if self.by_type.setdefault(network_type, driver) is not driver:
                LOG.warning("ignoring type driver %s: %s has a driver already", name, network_type)
        self._tenant_types: list[str] = conf.ml2.project_network_types
        external = conf.ml2.external_network_type
        self._external_types: list[str] = [external] if external else self._tenant_types
        self._check_loaded("project_network_types", self._tenant_types)
        self._check_loaded("external_network_type", self._external_types)

    def _check_loaded(self, option: str, types: Sequence[str]) -> None:
        for network_type in types:
            if network_type not in self.by_type:
                raise ConfigError(
                    f"{config.location(self.conf, 'ml2', option)}: {network_type!r} has no driver. "
                    f"Add it to [ml2] type_drivers, or name one of: {', '.join(self.by_type)}."
                )

    def validate(self, context: RequestContext, segment: Segment) -> bool:
        """Check a segment that was asked for. Returns whether its driver must still complete it."""
        network_type = segment.get("network_type")
        if network_type not in self.by_type:
            problem = f"{network_type!r} is not supported" if network_type else "is required"
            raise InvalidInput(
                f"provider:network_type {problem}; the types are {', '.join(self.by_type)}."
            )
        driver = self.by_type[network_type]
        with calling(TypeDriverError, network_type, "validate_provider_segment", context):
            driver.validate_provider_segment(_bare(segment))
            return driver.is_partial_segment(_bare(segment))

    def reserve(
        self, context: RequestContext, segment: Segment, network: Mapping[str, str]
    ) -> Segment:
        """Take a segment that has passed `validate`."""
        network_type, filters = segment["network_type"], {"project_id": network["project_id"]}
        with calling(TypeDriverError, network_type, "reserve_provider_segment", context):
            driver = self.by_type[network_type]
            reserved = driver.reserve_provider_segment(context.session, _bare(segment), filters)
            return _stored(reserved, network["id"])

    def allocate(
        self, context: RequestContext, network: Mapping[str, str], *, external: bool
    ) -> Segment:
        """Take a segment for a network that asked for none."""
        types = self._external_types if external else self._tenant_types
        filters = {"project_id": network["project_id"]}
        for network_type in types:
            with calling(TypeDriverError, network_type, "allocate_tenant_segment", context):
                driver = self.by_type[network_type]
                if segment := driver.allocate_project_segment(context.session, filters):
                    return _stored(segment, network["id"])
        if not types:
            raise NoNetworkAvailable(
                "[ml2] tenant_network_types is empty, so a network needs provider:network_type."
            )
        option = "tenant_network_types"
        if external and self.conf.ml2.external_network_type:
            option = "external_network_type"
        raise NoNetworkAvailable(
            f"No segment of type {' or '.join(types)} is free. If [ml2_type_{types[0]}] takes "
            f"ranges, widen them or delete a network. Otherwise name another type in [ml2] "
            f"{option}, or give the network provider:* attributes."
        )

    def release(self, tx: Transaction, segment: Segment) -> None:
        network_type = segment["network_type"]
        if network_type not in self.by_type:
            LOG.warning("cannot release %s, since its type driver is not loaded", _bare(segment))
            return
        with calling(TypeDriverError, network_type, "release_segment", RequestContext()):
            self.by_type[network_type].release_segment(tx.session, segment.copy())

    def max_mtu(self, context: RequestContext, segments: Iterable[Segment]) -> int:
        limits = []
        for segment in segments:
            if driver := self.by_type.get(segment["network_type"]):
                with calling(TypeDriverError, segment["network_type"], "get_mtu", context):
                    limits.append(driver.get_mtu(segment["physical_network"]))
        return min(filter(None, limits), default=int(self.conf.global_physnet_mtu))


def _bare(segment: Segment) -> Segment:
    return cast(Segment, {key: segment.get(key) for key in SEGMENT_KEYS})


def _stored(segment: Segment, network_id: str) -> Segment:
    return {"id": str(uuid.uuid4()), "network_id": network_id, **_bare(segment)}
