"""Feeds, through which a host gets updates only for what it uses."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Mapping
from typing import Any

from .changes import Change

#: In the `configurations` of an agent that follows feeds, and so needs no notice for its host.
FOLLOWS_FEEDS = "feeds"


class Feed(ABC):
    """Tables of which agents keep copies. Give it to `core.producer.add_feed`.

    Each table has a key, such as a network's id, and holds items by name, such as its ports.
    An agent follows the tables that it needs, and is sent only the items that change in those.
    """

    #: What agents ask for, together with a key.
    name: str

    @abstractmethod
    def touched(self, change: Change) -> Iterable[tuple[str, str]]:
        """The key and the name of each item that the change may add, alter or remove."""

    @abstractmethod
    def read(self, key: str, items: Collection[str] | None) -> Mapping[str, Any]:
        """The present values, as JSON but never None, of these items or of the whole table.

        Leave out an item that is gone. Those that were not asked for are ignored.
        """

    def wants(self, change: Change) -> bool:
        """Whether the change may affect this feed.

        It is called inside the transaction. Override it if `touched` reads the database.
        """
        return any(self.touched(change))
