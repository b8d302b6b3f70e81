"""The local network type."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from ml2core.api import Segment, TypeDriver

from .common import refuse

if TYPE_CHECKING:
    from sqlalchemy.orm import Session


class LocalTypeDriver(TypeDriver):
    """Networks that never leave their host, and so need no id."""

    takes_turns = False

    def get_type(self) -> str:
        return "local"

    def is_partial_segment(self, segment: Segment) -> bool:
        return False

    def validate_provider_segment(self, segment: Segment) -> None:
        refuse(segment, "physical_network", "segmentation_id")

    def reserve_provider_segment(
        self, session: Session, segment: Segment, filters: Mapping[str, Any] | None = None
    ) -> Segment:
        return self.allocate_tenant_segment(session)

    def allocate_tenant_segment(
        self, session: Session, filters: Mapping[str, Any] | None = None
    ) -> Segment:
        return {"network_type": "local", "physical_network": None, "segmentation_id": None}

    def release_segment(self, session: Session, segment: Segment) -> None:
        pass
