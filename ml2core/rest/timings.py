"""Histograms that a server's workers share, in memory that was mapped before they were forked.

Each worker writes only to its own seat, so none waits for another, and its successor goes on from
its counts. prometheus_client's way to do this needs a global setting and a folder to clean up.
"""

import bisect
import json
import mmap
import struct
import threading
from collections.abc import Iterator

#: The buckets' upper bounds in seconds. One more bucket takes the rest.
BOUNDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0)

Key = tuple[str, ...]

# A seat is the number of its rows, then the rows: a key, each bucket's count, the sum of seconds.
_KEY_BYTES = 512
_ROW = struct.Struct(f"{_KEY_BYTES}s{len(BOUNDS) + 2}d")
_CELL = 8
_MAX_ROWS = 8192


class Timings:
    def __init__(self, seats: int) -> None:
        # Pages cost nothing until they are written.
        self._seats = [mmap.mmap(-1, _CELL + _MAX_ROWS * _ROW.size) for _ in range(seats)]
        self._lock = threading.Lock()
        self.take_seat(0)

    def take_seat(self, number: int) -> None:
        """No other living worker may have this number."""
        self._own = self._seats[number % len(self._seats)]
        self._cells = memoryview(self._own).cast("d")
        self._rows = {key: row for row, (key, _) in enumerate(_read(self._own))}

    def observe(self, key: Key, seconds: float) -> None:
        with self._lock:
            if key not in self._rows and not self._add_row(key):
                return
            first = (_offset(self._rows[key]) + _KEY_BYTES) // _CELL
            self._cells[first + bisect.bisect_left(BOUNDS, seconds)] += 1
            self._cells[first + len(BOUNDS) + 1] += seconds

    def rows(self) -> Iterator[tuple[Key, list[float]]]:
        """Each bucket's count and then the sum of seconds, once for each seat that has the key."""
        for seat in self._seats:
            yield from _read(seat)

    def _add_row(self, key: Key) -> bool:
        row, text = len(self._rows), json.dumps(key).encode()
        if row == _MAX_ROWS or len(text) > _KEY_BYTES:
            return False
        self._own[_offset(row) : _offset(row) + _KEY_BYTES] = text.ljust(_KEY_BYTES)
        # Counted last, so that neither a reader nor a successor meets half a key.
        self._cells[0] = row + 1
        self._rows[key] = row
        return True


def _offset(row: int) -> int:
    return _CELL + row * _ROW.size


def _read(seat: mmap.mmap) -> Iterator[tuple[Key, list[float]]]:
    for row in range(int(struct.unpack_from("d", seat)[0])):
        text, *numbers = _ROW.unpack_from(seat, _offset(row))
        yield tuple(json.loads(text)), numbers
