"""Guess values for an attribute from its parser."""

import re
from collections.abc import Iterator
from typing import Any

from ml2core.api import Attribute

_SCALARS = (
    *("alpha", "beta", True, False, 1, 2, 100, 200, 1500, 5000, 0.5),
    *("192.0.2.7", "192.0.2.8", "192.0.2.0/24", "198.51.100.0/24", "2001:db8::7"),
    *("fa:16:3e:00:00:07", "fa:16:3e:00:00:08", "a.example.org.", "b.example.org."),
    *("00000000-0000-4000-8000-000000000001", "00000000-0000-4000-8000-000000000002"),
)
#: Values that `if data.get(name)` takes for omitted.
EMPTY: tuple[Any, ...] = (False, 0, "", [], {}, None)
#: Values that a careless parser or hook trips over.
ODD: tuple[Any, ...] = (None, "", "not valid!", "x" * 5000, -1, 2**62, 1.5, [None], {"key": []})


def parsed(attribute: Attribute, value: Any) -> list[Any]:
    """The value in its stored form, in a list that is empty if the parser refuses it."""
    try:
        return [attribute.parse(value)] if attribute.parse else []
    except Exception:
        return []


def guesses(attribute: Attribute) -> Iterator[Any]:
    """Values that the parser takes. Its complaints often name some: "is not one of a, b"."""
    scalars = [*_SCALARS, *_named_in_complaints(attribute)]
    lists = [[each] for each in scalars]
    for value in (*scalars, *lists, {"key": "alpha"}, {"key": "beta"}):
        if parsed(attribute, value):
            yield value


def many(attribute: Attribute) -> list[Any]:
    """For an attribute whose values must differ: those near a guess that the parser takes."""
    guess = next(guesses(attribute), None)
    if type(guess) is int:
        near: list[Any] = list(range(guess, guess + 200))
    else:
        near = [re.sub(r"\d?$", str(n), str(guess), count=1) for n in range(10, 100)]
    return [value for value in near if parsed(attribute, value)] or list(guesses(attribute))


def words(complaint: str) -> list[Any]:
    found = re.findall(r"\w[\w.:/-]*\w|\w", complaint[-500:])
    return [int(word) if word.isascii() and word.isdigit() else word for word in found]


def _named_in_complaints(attribute: Attribute) -> Iterator[Any]:
    for wrong in ("?", -(2**40), ["?"]):
        try:
            if attribute.parse:
                attribute.parse(wrong)
        except Exception as error:
            yield from words(str(error))
