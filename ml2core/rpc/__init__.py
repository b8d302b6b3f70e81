"""Messages between the server and its agents. Nothing named here opens the database."""

from . import topics
from .arguments import as_service, checked
from .bus import MessageBus
from .client import PluginClient

__all__ = ["MessageBus", "PluginClient", "as_service", "checked", "topics"]
