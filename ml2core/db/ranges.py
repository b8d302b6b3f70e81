"""A set of integers kept as ranges, so that its cost follows its gaps and not its size."""

import bisect
from collections.abc import Iterable
from operator import itemgetter


class RangeSet:
    """One page of a pool, in memory."""

    def __init__(self, ranges: Iterable[list[int]] = ()) -> None:
        # Sorted, inclusive, and never touching.
        self.ranges = list(ranges)
        self.changed = False

    def _index(self, number: int) -> int:
        """Of the last range that starts at or before the number; -1 if there is none."""
        return bisect.bisect_right(self.ranges, number, key=itemgetter(0)) - 1

    def take(self, number: int) -> bool:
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
        for first, last in ranges:
            index = self._index(first)
            number = max(first, self.ranges[index][1] + 1) if index >= 0 else first
            if number <= last:
                self.take(number)
                return number
        return None

    def give_back(self, number: int) -> bool:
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
            max(0, min(last, high) - max(first, low) + 1)
            for first, last in ranges
            for low, high in self.ranges[max(self._index(first), 0) : self._index(last) + 1]
        )

    def extend(self, higher: "RangeSet") -> None:
        """Take in a set whose numbers are all above these."""
        for first, last in higher.ranges:
            if self.ranges and self.ranges[-1][1] + 1 == first:
                self.ranges[-1][1] = last
            else:
                self.ranges.append([first, last])
        self.changed = True

    def cut(self, fewest: int) -> list["RangeSet"]:
        """Even pieces, each with at least so many ranges."""
        size, count = len(self.ranges), len(self.ranges) // fewest
        pieces = [
            RangeSet(self.ranges[size * n // count : size * (n + 1) // count]) for n in range(count)
        ]
        for piece in pieces:
            piece.changed = True
        return pieces
