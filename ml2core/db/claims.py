"""Take numbers from a pool that all of the cloud uses, and lock the pool only at the commit.

Until then a number is kept by the lock of its lane, one of a fixed set of rows. A transaction that
finds the lane busy takes the next free number, so a slow one holds up no other.
"""

import zlib
from collections.abc import Callable, Iterable, Sequence

import sqlalchemy as sa
from oslo_db.exception import RetryRequest

from . import locks
from .pools import Pool, starts_of

# A migration has added these rows to the table of locks.
_LANES = [f"lane/{number}" for number in range(128)]


class _Draft(Pool):
    """A pool that is read with no lock, and changed only in memory."""

    def _read(self, names: Sequence[str]) -> dict[str, str]:
        rows = super()._read([self._name, *names])
        if starts_of(rows.get(self._name, "[]")) != self._starts:
            raise RetryRequest(
                f"the pool {self._name} was split into different pages during this write"
            )
        return rows


class Claims:
    """Implements `ml2core.api.IdPool`. `lock` gives the pool itself, locked."""

    def __init__(
        self,
        connection: sa.Connection,
        own: locks.Locks,
        name: str,
        lock: Callable[[str], Pool],
        expected: int,
    ) -> None:
        """`expected` is how many numbers the transaction is likely to take."""
        self._connection, self._locks, self._name, self._lock = connection, own, name, lock
        self._expected = expected
        self._numbers: list[int] = []
        self._stored = 0
        self._held: set[str] = set()
        self._busy: set[str] = set()
        self._draft: _Draft | None = None
        # The busy lane of a free number that the draft has passed over, and so shows as taken.
        self._passed: str | None = None

    def take(self, number: int) -> bool:
        if not self._try(lane := self._lane(number)):
            self._wait_for(lane)
        if is_free := self._pool().take(number):
            self._numbers.append(number)
        return is_free

    def take_free(self, ranges: Iterable[tuple[int, int]]) -> int | None:
        ranges = list(ranges)
        while (number := self._pool().take_free(ranges)) is not None:
            if (lane := self._lane(number)) in self._held:
                self._numbers.append(number)
                return number
            # The lanes of a whole bulk request cost one statement.
            further = (self._pool().take_free(ranges) for _ in range(self._expected - 1))
            if not self._try(lane, (self._lane(each) for each in further if each is not None)):
                self._passed = self._passed or lane
                if len(self._busy) == len(_LANES):
                    break
        if self._passed is None:
            return None
        # The write that has that lane may still roll back, or have taken another number.
        self._wait_for(self._passed)
        return self.take_free(ranges)

    def give_back(self, number: int) -> bool:
        self.store()
        return self._lock(self._name).give_back(number)

    def count_taken(self, ranges: Iterable[tuple[int, int]]) -> int:
        self.store()
        return self._lock(self._name).count_taken(ranges)

    def store(self) -> None:
        """Lock the pool, and take the numbers permanently."""
        for number in self._numbers[self._stored :]:
            if not self._lock(self._name).take(number):
                raise RetryRequest(f"a number of the pool {self._name} was taken without its lane")
        self._stored = len(self._numbers)

    def _lane(self, number: int) -> str:
        return _LANES[(zlib.crc32(self._name.encode()) + number) % len(_LANES)]

    def _try(self, lane: str, further: Iterable[str] = ()) -> bool:
        if lane not in self._held and lane not in self._busy:
            # One that needs more than was foreseen gets all the free lanes at once.
            wanted = set(_LANES if self._numbers else [lane, *further]) - self._held
            locks.POOLS.expect(self._connection, [self._name])
            if got := self._locks.take_free(locks.NAMES, wanted):
                self._held, self._draft = self._held | got, None
            self._busy = (self._busy | wanted) - got
        return lane in self._held

    def _wait_for(self, lane: str) -> None:
        self._locks.take_names(locks.NAMES, [lane])
        self._held, self._busy, self._draft = self._held | {lane}, self._busy - {lane}, None

    def _pool(self) -> Pool:
        """As read since the last lane was locked, so with all that its former holders took."""
        if self._draft is None:
            text = locks.POOLS.read(self._connection, [self._name]).get(self._name, "[]")
            self._draft = _Draft(self._connection, self._name, text, locked=True)
            self._passed = None
            for number in self._numbers:
                self._draft.take(number)
        return self._draft
