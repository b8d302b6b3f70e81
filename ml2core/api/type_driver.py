"""Type drivers decide which segments exist, and which are free."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

from .contexts import Segment
from .driver import Driver

if TYPE_CHECKING:
    from sqlalchemy.orm import Session


@dataclass(frozen=True)
class PoolUsage:
    """How full one pool of segments is."""

    physical_network: str | None
    size: int
    used: int


class TypeDriver(Driver, ABC):
    """A driver that allocates the segments of one network type.

    In its methods, `session` is the write's transaction, and `filters` holds the network's
    `project_id`.
    """

    #: While such a driver is loaded, one write at a time takes segments, so it may read what is
    #: free and then take it. Set it to False if `core.pool` is all that the driver keeps.
    takes_turns: ClassVar[bool] = True

    @abstractmethod
    def get_type(self) -> str:
        """The `network_type` of this driver's segments."""

    @abstractmethod
    def is_partial_segment(self, segment: Segment) -> bool:
        """Whether the driver must still choose a part of the segment."""

    @abstractmethod
    def validate_provider_segment(self, segment: Segment) -> None:
        """Raise `InvalidInput` if the segment cannot be of this type. Changes nothing."""

    @abstractmethod
    def reserve_provider_segment(
        self, session: Session, segment: Segment, filters: Mapping[str, Any] | None = None
    ) -> Segment:
        """Reserve the segment and return it with every field filled in, or raise `SegmentInUse` or
        `NoNetworkAvailable`.
        """

    @abstractmethod
    def allocate_tenant_segment(
        self, session: Session, filters: Mapping[str, Any] | None = None
    ) -> Segment | None:
        """Take any free segment. None if there is none."""

    @abstractmethod
    def release_segment(self, session: Session, segment: Segment) -> None:
        """Free a segment. It is called once the change that released it has been delivered to every
        driver.
        """

    def allocate_project_segment(
        self, session: Session, filters: Mapping[str, Any] | None = None
    ) -> Segment | None:
        """Neutron's newer name for `allocate_tenant_segment`."""
        return self.allocate_tenant_segment(session, filters)

    def get_mtu(self, physical: str | None) -> int | None:
        """The largest MTU on this physical network. 0 or None means that the driver sets no
        limit.
        """
        return None

    def get_pool_usage(self) -> Sequence[PoolUsage]:
        """How full the driver's pools are, for the server's metrics."""
        return ()
