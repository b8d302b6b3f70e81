"""Remember what the policy's rules have said about one caller. oslo.policy is slow to ask."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

Target = Mapping[str, Any]
#: A rule's name, and then each value that the rule has read from its target so far.
_Path = tuple[str | None, ...]

_MOST_PATHS = 1000


class Verdicts:
    """A rule that reads the same values gives the same verdict, whatever else the target has."""

    def __init__(self) -> None:
        # What follows each path: the key that the rule reads next, or its verdict.
        self._next: dict[_Path, str | bool] = {}

    def of(self, rule: str, target: Target, evaluate: Callable[[Target], bool]) -> bool:
        path: _Path = (rule,)
        while isinstance(step := self._next.get(path), str):
            path += (_value(target, step),)
        if step is not None:
            return step
        watched = _Watched(target, rule)
        verdict = evaluate(watched)
        if len(self._next) < _MOST_PATHS:
            self._next |= watched.steps | {watched.path: verdict}
        return verdict


def _value(target: Target, key: str) -> str | None:
    try:
        return repr(target[key])
    except KeyError:
        return None


class _Watched(Target):
    def __init__(self, target: Target, rule: str) -> None:
        self._target = target
        self.path: _Path = (rule,)
        self.steps: dict[_Path, str | bool] = {}

    def __getitem__(self, key: str) -> Any:
        self.steps[self.path] = key
        self.path += (_value(self._target, key),)
        return self._target[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._target)

    def __len__(self) -> int:
        return len(self._target)
