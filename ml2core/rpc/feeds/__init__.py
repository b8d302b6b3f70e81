"""An agent's copies of the tables that it uses. `ml2core.api.Feed` is the server's side."""

from .follower import Follower, Subscription, Table
from .wire import Name

__all__ = ["Follower", "Name", "Subscription", "Table"]
