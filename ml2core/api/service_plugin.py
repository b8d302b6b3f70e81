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
    """A plugin that adds resources or routes to the API.

    It is turned on by `[DEFAULT] service_plugins`, and initialized after all the drivers.

    The `get_api_*` methods and `get_recipients` are called once, before `initialize`. They have
    `self.core`, but must not use the database.
    """

    #: The plugin's names in /v2.0/extensions. A mapping gives each its description.
    extension_aliases: Sequence[str] | Mapping[str, str] = ()

    def get_api_resources(self) -> Sequence[ResourceExtension]:
        """The plugin's own resources, and its extensions of other resources."""
        return ()

    def get_api_actions(self) -> Sequence[Action]:
        """The plugin's routes that belong to no resource."""
        return ()

    def get_recipients(self) -> Sequence[Recipient]:
        """The recipients to which the journal delivers changes after their commit."""
        return ()

    def get_metrics(self) -> Iterable[Metric]:
        """The plugin's part of /metrics. It is called at each scrape, and may read the database."""
        return ()

    def on_heartbeat(self, agent: Document, started: bool) -> None:
        """Called for each heartbeat. `started` is true if the agent has just started. It must not
        block.
        """

    def on_notification(
        self, write: Write, event_type: str, payload: Mapping[str, Any], ids: Sequence[str]
    ) -> None:
        """Called for each `Write.notify`, inside its transaction."""
