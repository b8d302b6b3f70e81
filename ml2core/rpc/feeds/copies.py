"""One table as a follower has it, through updates that are lost, repeated or out of order."""

from collections.abc import Mapping
from typing import Any

from .wire import UNFOLLOWED, Update

# Updates beyond these count as lost.
_MOST_KEPT = 1000


class Copy:
    """It has no lock of its own."""

    def __init__(self) -> None:
        #: Replaced at each change, and never altered.
        self.items: Mapping[str, Any] = {}
        self.version = UNFOLLOWED
        #: The highest version that is known to exist.
        self.latest = UNFOLLOWED
        #: Whether it must be fetched again, whatever its version.
        self.is_doubted = False
        # Both by the version that an update follows.
        self._early: dict[int, Update] = {}
        self._during_fetch: dict[int, Update] | None = None

    @property
    def is_fetched(self) -> bool:
        return self.version != UNFOLLOWED

    @property
    def is_behind(self) -> bool:
        return self.is_fetched and self.version < self.latest

    def update(self, update: Update) -> set[str]:
        """Returns the names of the items that it, and those that waited for it, have set."""
        self.latest = max(self.latest, update.version)
        for kept in (self._early, self._during_fetch):
            if kept is not None and len(kept) < _MOST_KEPT:
                kept[update.after] = update
        return self._advance()

    def begin_fetch(self) -> None:
        """The answer may be older than the updates that arrive meanwhile."""
        self._during_fetch = {}

    def end_fetch(self, version: int, items: Mapping[str, Any]) -> None:
        self._early, self._during_fetch = self._during_fetch or {}, None
        self.latest = max([version, *(each.version for each in self._early.values())])
        self.version, self.items, self.is_doubted = version, items, False
        self._advance()

    def _advance(self) -> set[str]:
        changes: dict[str, Any] = {}
        while (update := self._early.pop(self.version, None)) and update.items is not None:
            changes |= update.items
            self.version = update.version
        self._early = {k: each for k, each in self._early.items() if each.version > self.version}
        if changes:
            items = {**self.items, **changes}
            for name in (name for name, value in changes.items() if value is None):
                del items[name]
            self.items = items
        return set(changes)
