"""Find out which keys an author's code reads."""

from typing import Any


class Watched(dict[str, Any]):
    """Notes in `asked` each key that is looked up, and whether it was there."""

    def __init__(self, items: dict[str, Any], asked: dict[str, bool]) -> None:
        super().__init__(items)
        self._asked = asked

    def __getitem__(self, key: str) -> Any:
        self._asked[key] = key in self
        return super().__getitem__(key)

    def get(self, key: str, default: Any = None) -> Any:
        self._asked[key] = key in self
        return super().get(key, default)
