"""Keep messages far below a broker's limit, which is 16 MB by default."""

import json
from collections.abc import Iterable, Iterator
from typing import Any, TypeVar

#: The most JSON in one message, unless a single item has more. On the wire it can double.
MESSAGE_BYTES = 256_000

_T = TypeVar("_T")


def size_of(value: object) -> int:
    return len(json.dumps(value, default=str))


def lightened(document: dict[str, Any]) -> dict[str, Any]:
    """The document with its largest values emptied, until it fits a message."""
    if size_of(document) <= MESSAGE_BYTES:
        return document
    light = dict(document)
    for key in sorted(document, key=lambda key: size_of(document[key]), reverse=True):
        if size_of(light) <= MESSAGE_BYTES:
            break
        light[key] = type(document[key])()
    return light


def by_size(items: Iterable[_T]) -> Iterator[list[_T]]:
    """The items in their order, a message's worth at a time."""
    batch: list[_T] = []
    room = MESSAGE_BYTES
    for item in items:
        size = size_of(item) + len(", ")
        if batch and size > room:
            yield batch
            batch, room = [], MESSAGE_BYTES
        batch.append(item)
        room -= size
    if batch:
        yield batch
