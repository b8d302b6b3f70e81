"""Split work into pieces that one statement can carry."""

from collections.abc import Iterable, Iterator
from typing import TypeVar

_T = TypeVar("_T")


def chunks(items: Iterable[_T], size: int = 5000) -> Iterator[list[_T]]:
    """Pieces that fit every database's limit on the values of one statement."""
    items = list(items)
    return (items[start : start + size] for start in range(0, len(items), size))
