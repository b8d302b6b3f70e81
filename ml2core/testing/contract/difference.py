"""Say how a backend differs from what it should be, leaving out all that agrees."""

from collections.abc import Iterator, Mapping, Set
from typing import Any

_MAX_LINES = 8
_MAX_WIDTH = 200


def describe(found: object, expected: object) -> str:
    """A line for each difference."""
    lines = list(_differences("backend", found, expected))
    if len(lines) > _MAX_LINES:
        lines[_MAX_LINES:] = [f"and {len(lines) - _MAX_LINES} more"]
    return "".join(f"\n      {line}" for line in lines)


def _differences(path: str, found: Any, expected: Any) -> Iterator[str]:
    if found == expected:
        return
    if isinstance(found, Mapping) and isinstance(expected, Mapping):
        for key in sorted({*found, *expected}, key=repr):
            if key not in found:
                yield f"{path}[{key!r}] is missing; it should be {_short(expected[key])}"
            elif key not in expected:
                yield f"{path}[{key!r}] should not be there; it is {_short(found[key])}"
            else:
                yield from _differences(f"{path}[{key!r}]", found[key], expected[key])
    elif _are_both(tuple, found, expected) and len(found) == len(expected):
        for index, pair in enumerate(zip(found, expected, strict=True)):
            yield from _differences(f"{path}[{index}]", *pair)
    elif any(_are_both(kind, found, expected) for kind in (list, tuple, Set)):
        missing, extra = _without(expected, found), _without(found, expected)
        yield from (f"{path} lacks {_short(item)}" for item in missing)
        yield from (f"{path} should not have {_short(item)}" for item in extra)
        if not missing and not extra:
            yield f"{path} has the right items in another order"
    else:
        yield f"{path} is {_short(found)}; it should be {_short(expected)}"


def _are_both(kind: type, one: object, other: object) -> bool:
    return isinstance(one, kind) and isinstance(other, kind)


def _without(items: Any, others: Any) -> list[Any]:
    """Items may be repeated, and need not be hashable."""
    rest = list(items)
    for item in others:
        if item in rest:
            rest.remove(item)
    return sorted(rest, key=repr)


def _short(value: object) -> str:
    text = repr(value)
    return text if len(text) <= _MAX_WIDTH else f"{text[:_MAX_WIDTH]}..."
