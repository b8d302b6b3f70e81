"""Store the numbers that are taken so that one number's cost does not follow the gaps.

A pool is one row, a JSON list of ranges, until it has many. Then it is cut into pages: its own row
keeps the first page and where the others start, and stays the lock for all of them.
"""

import bisect
import hashlib
import itertools
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence

import msgspec
import sqlalchemy as sa

from ml2core.api import chunks

from . import locks, tables
from .ranges import RangeSet
from .statements import send

#: A page with more ranges is cut up, and one with fewer is joined to the page before it.
MOST_RANGES, FEWEST_RANGES = 256, 32
#: How the names of pages' rows begin.
PAGES = "pages/"
#: Work that needs more pages than this, such as a bulk request, gets all the rest at once.
_SINGLE_READS = 3

_table = tables.pools
_INSERT = _table.insert().inline()
_UPDATE = _table.update().where(_table.c.name == sa.bindparam("pool"))
_DELETE = _table.delete().where(_table.c.name.in_(sa.bindparam("names", expanding=True)))


class _Head(msgspec.Struct):
    first_page: list[list[int]]
    #: The lowest number that belongs on each further page.
    starts: list[int]


_HEAD = msgspec.json.Decoder(list[list[int]] | _Head)
_PAGE = msgspec.json.Decoder(list[list[int]])


def _head(text: str) -> _Head:
    head = _HEAD.decode(text)
    return head if isinstance(head, _Head) else _Head(head, [])


def starts_of(text: str) -> list[int]:
    """Where the further pages begin, by the text of a pool's own row."""
    return _head(text).starts


def _page_name(pool: str, start: int) -> str:
    # The pool's own name may fill the column.
    return f"{PAGES}{hashlib.blake2s(pool.encode(), digest_size=16).hexdigest()}/{start}"


def _text(value: object) -> str:
    return msgspec.json.encode(value).decode()


class Pool:
    """Implements `ml2core.api.IdPool`. Pages are read when they are needed."""

    def __init__(self, connection: sa.Connection, name: str, text: str, *, locked: bool) -> None:
        self._connection, self._name = connection, name
        #: Whether a transaction is open that holds the lock, and will store a change.
        self.is_locked = locked
        self._reads = 0
        self._start_from(text)

    def _start_from(self, text: str) -> None:
        head = _head(text)
        self._starts, self._stored_starts = head.starts, list(head.starts)
        self._pages: list[RangeSet | None] = [RangeSet(head.first_page)]
        self._pages += [None] * len(head.starts)

    def take(self, number: int) -> bool:
        self._check_locked()
        return self._page(self._index(number)).take(number)

    def take_free(self, ranges: Iterable[tuple[int, int]]) -> int | None:
        self._check_locked()
        for page, part in self._parts(ranges):
            if (number := page.take_free([part])) is not None:
                return number
        return None

    def give_back(self, number: int) -> bool:
        self._check_locked()
        return self._page(self._index(number)).give_back(number)

    def count_taken(self, ranges: Iterable[tuple[int, int]]) -> int:
        if not self.is_locked and None in self._pages:
            self._read_at_one_moment()
        return sum(page.count_taken([part]) for page, part in self._parts(ranges))

    @property
    def changed_ranges(self) -> list[list[int]] | None:
        """Those of the pages that this transaction has changed. None if it has changed none."""
        changed = [page for page in self._pages if page and page.changed]
        return [each for page in changed for each in page.ranges] if changed else None

    def _check_locked(self) -> None:
        if not self.is_locked:
            raise RuntimeError(
                "a pool can change only inside the transaction that asked for it; call "
                "self.core.pool() within `with self.core.transaction()`"
            )

    def _index(self, number: int) -> int:
        return bisect.bisect_right(self._starts, number)

    def _parts(
        self, ranges: Iterable[tuple[int, int]]
    ) -> Iterator[tuple[RangeSet, tuple[int, int]]]:
        """Cut the ranges where pages meet."""
        for first, last in ranges:
            index = self._index(first)
            while index < len(self._starts) and self._starts[index] <= last:
                yield self._page(index), (first, self._starts[index] - 1)
                first, index = self._starts[index], index + 1
            yield self._page(index), (first, last)

    def _page(self, index: int) -> RangeSet:
        if self._pages[index] is None and self.is_locked:
            self._reads += 1
            names = self._unread(
                range(len(self._pages)) if self._reads > _SINGLE_READS else [index]
            )
            self._fill(names, self._read(list(names)))
        if (page := self._pages[index]) is None:
            raise RuntimeError(f"the pool {self._name} has lost a page; run `ml2 db verify`")
        return page

    def _unread(self, indexes: Iterable[int]) -> dict[str, int]:
        unread = (each for each in indexes if self._pages[each] is None)
        return {_page_name(self._name, self._starts[each - 1]): each for each in unread}

    def _fill(self, names: Mapping[str, int], rows: Mapping[str, str]) -> None:
        for name in names.keys() & rows.keys():
            self._pages[names[name]] = RangeSet(_PAGE.decode(rows[name]))

    def _read(self, names: Sequence[str]) -> dict[str, str]:
        if not self._connection.closed:
            return locks.POOLS.read(self._connection, names)
        with self._connection.engine.connect() as connection:
            return locks.POOLS.read(connection, names)

    def _read_at_one_moment(self) -> None:
        """With no lock, the pages may have been split again since the pool's own row was read."""
        expected = None
        while self._starts != expected:
            expected = self._starts
            rows = self._read([self._name, *(_page_name(self._name, each) for each in expected)])
            self._start_from(rows.get(self._name, "[]"))
        self._fill(self._unread(range(len(self._pages))), rows)

    def _even_out(self) -> None:
        for index in reversed(range(len(self._pages))):
            if (page := self._pages[index]) is None or not page.changed:
                continue
            if len(page.ranges) > MOST_RANGES:
                pieces = page.cut(MOST_RANGES // 2)
                self._pages[index : index + 1] = pieces
                self._starts[index:index] = [each.ranges[0][0] for each in pieces[1:]]
            elif index and len(page.ranges) < FEWEST_RANGES:
                self._page(index - 1).extend(page)
                del self._pages[index], self._starts[index - 1]

    def _changed_rows(self) -> Iterator[tuple[str, str | None, bool]]:
        """Each row's name, its text or None if it must go, and whether it exists."""
        self._even_out()
        first = self._page(0)
        if not first.ranges and not self._starts:
            yield self._name, None, True
        elif first.changed or self._starts != self._stored_starts:
            head = _Head(first.ranges, self._starts) if self._starts else first.ranges
            yield self._name, _text(head), True
        stored = set(self._stored_starts)
        for start, page in zip(self._starts, self._pages[1:], strict=True):
            if page is not None and page.changed:
                yield _page_name(self._name, start), _text(page.ranges), start in stored
        for start in stored.difference(self._starts):
            yield _page_name(self._name, start), None, True


def save(connection: sa.Connection, pools: Collection[Pool]) -> None:
    """Write what has changed. Many pools cost the statements of one."""
    rows = [row for pool in pools for row in pool._changed_rows()]
    if changed := [{"pool": name, "taken": text} for name, text, old in rows if text and old]:
        send(connection, _UPDATE, changed)
    if new := [{"name": name, "taken": text} for name, text, old in rows if not old]:
        send(connection, _INSERT, new)
    for names in chunks(name for name, text, _ in rows if text is None):
        send(connection, _DELETE, [{"names": names}])


def whole(name: str, rows: Mapping[str, str]) -> RangeSet:
    """A pool, from all the table's rows by name. Raises `ValueError` if it is malformed."""
    head = _head(rows.get(name, "[]"))
    ranges = head.first_page
    for start in head.starts:
        if (text := rows.get(_page_name(name, start))) is None:
            raise ValueError(f"its page from {start} is gone")
        page = _PAGE.decode(text)
        if any(last >= start for _, last in ranges[-1:]) or any(n < start for n, _ in page):
            raise ValueError(f"the pages that meet at {start} have each other's numbers")
        ranges += page
    if any(last >= following for (_, last), (following, _) in itertools.pairwise(ranges)):
        raise ValueError("its ranges are out of order")
    return RangeSet([first, last] for first, last in ranges)
