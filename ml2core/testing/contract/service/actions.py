"""The routes of a plugin's actions."""

import re
from collections.abc import Iterator
from typing import Any

from .bench import ServiceBench
from .makers import Made

ODD_BODIES: tuple[Any, ...] = (None, {}, [], "text")


def routes(bench: ServiceBench, made: Made) -> Iterator[tuple[str, str]]:
    """The method and path of each action of this kind, and of the plugin's own, with its id."""
    of_kind = (action for part in bench.own_parts(made.kind) for action in part.actions)
    for base, actions in ((made.collection, of_kind), ("/v2.0", bench.actions)):
        for action in actions:
            yield action.method, f"{base}/{re.sub('{[^}]*}', made.id, action.path.lstrip('/'))}"
