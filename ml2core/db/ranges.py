"""A set of integers kept as ranges, so that its cost follows its gaps and not its size."""

import bisect
from collections.abc import Iterable
from operator import itemgetter


class RangeSet:
    """Implements `ml2core.api.IdPool`."""

    def __init__(self, ranges: Iterable[list[int]] = ()) -> None:
        # Sorted, inclusive, and never touching.
        self.ranges = list(ranges)
        self.changed = False
        #: Whether a transaction is open that will store a change.
        self.is_stored = True

    def _check_stored(self) -> None:
        if not self.is_stored:
            raise RuntimeError(
                "a pool can change only inside the transaction that asked for it; call "
                "self.core.pool() within `with self.core.transaction()`"
            )

    def _index(self, number: int) -> int:
        """Of the last range that starts at or before the number; -1 if there is none."""
        return bisect.bisect_right(self.ranges, number, key=itemgetter(0)) - 1

    def take(self, number: int) -> bool:
        self._check_stored()
        index = self._index(number)
        if index >= 0 and number <= self.ranges[index][1]:
            return False
        if index >= 0 and number == self.ranges[index][1] + 1:
            self.ranges[index][1] = number
        else:
            index += 1
            self.ranges.insert(index, [number, number])
        if index + 1 < len(self.ranges) and self.ranges[index + 1][0] == number + 1:
            self.ranges[index][1] = self.ranges.pop(index + 1)[1]
        self.changed = True
        return True

    def take_free(self, ranges: Iterable[tuple[int, int]]) -> int | None:
        self._check_stored()
        for first, last in ranges:
            index = self._index(first)
            number = max(first, self.ranges[index][1] + 1) if index >= 0 else first
            if number <= last:
                self.take(number)
                return number
        return None

    def give_back(self, number: int) -> bool:
        self._check_stored()
        index = self._index(number)
        if index < 0 or number > self.ranges[index][1]:
            return False
        first, last = self.ranges[index]
        halves = ([first, number - 1], [number + 1, last])
        self.ranges[index : index + 1] = [half for half in halves if half[0] <= half[1]]
        self.changed = True
        return True

    def count_taken(self, ranges: Iterable[tuple[int, int]]) -> int:
        return sum(
            max(0, min(last, taken_last) - max(first, taken_first) + 1)
            for first, last in ranges
            for taken_first, taken_last in self.ranges
        )
