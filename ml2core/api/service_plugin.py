"""Service plugins add what is not layer 2 to the server."""

from collections.abc import Sequence

from .driver import Driver


class ServicePlugin(Driver):
    """Turned on by `[DEFAULT] service_plugins`, and initialized after all the drivers."""

    #: The plugin's names in /v2.0/extensions.
    extension_aliases: Sequence[str] = ()
