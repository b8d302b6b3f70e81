"""QoS policies as our agents follow them."""

from collections.abc import Collection, Iterable
from typing import Any

from ml2core.api import Change, Feed, Store

from .policies import Policies


class PolicyRules(Feed):
    """By policy: its few rules, as the one item `rules`."""

    name = "qos_policy"

    def __init__(self, store: Store) -> None:
        self._store = store

    def touched(self, change: Change) -> Iterable[tuple[str, str]]:
        if change.kind != Policies.name:
            return ()
        is_news = change.operation == "delete" or change.alters("rules")
        return [(change.current["id"], "rules")] if is_news else ()

    def read(self, key: str, items: Collection[str] | None) -> dict[str, Any]:
        policy = self._store.get(Policies.name, [key]).get(key)
        return {"rules": policy["rules"]} if policy else {}
