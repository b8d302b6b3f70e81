"""Service plugins add what is not layer 2 to the server."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from .changes import Recipient
from .driver import Driver
from .resources import Action, ResourceExtension
from .writes import Document, Write

if TYPE_CHECKING:
    from prometheus_client import Metric


class ServicePlugin(Driver):
    """Turned on by `[DEFAULT] service_plugins`, and initialized after all the drivers.

    The `get_api_*` methods and `get_recipients` are asked once, before `initialize`. They have
    `self.core`, but must not use the database.
    """

    #: The plugin's names in /v2.0/extensions. A mapping gives each its description.
    extension_aliases: Sequence[str] | Mapping[str, str] = ()

    def get_api_resources(self) -> Sequence[ResourceExtension]:
        """Its own resources, and its extensions of others'."""
        return ()

    def get_api_actions(self) -> Sequence[Action]:
        """Its routes that belong to no resource."""
        return ()

    def get_recipients(self) -> Sequence[Recipient]:
        """Whom the journal must tell of changes after their commit."""
        return ()

    def get_metrics(self) -> Iterable[Metric]:
        """Its part of /metrics. It is asked at each scrape, and may read the database."""
        return ()

    def on_heartbeat(self, agent: Document, started: bool) -> None:
        """An agent has reported, and perhaps just `started`. It must not block."""

    def on_notification(
        self, write: Write, event_type: str, payload: Mapping[str, Any], ids: Sequence[str]
    ) -> None:
        """Hears each `Write.notify`, in its transaction."""
