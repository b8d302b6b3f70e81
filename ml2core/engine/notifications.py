"""What a client's create, update and delete are called in notifications, and what they carry."""

from collections.abc import Sequence
from typing import Any

from ml2core.api import ResourceDict, chunks

from .kind import Kind
from .write import Write

# A larger bulk takes several notifications, which a broker and the journal's rows can hold.
_MOST_ITEMS = 100


def created(
    write: Write, kind: Kind, bodies: Sequence[Any], ids: Sequence[str], bulk: bool
) -> None:
    def payload(items: Sequence[Any]) -> dict[str, Any]:
        return {kind.collection: items} if bulk else {kind.name: items[0]}

    for sent, made in zip(chunks(bodies, _MOST_ITEMS), chunks(ids, _MOST_ITEMS), strict=False):
        views = [write.view(kind.name, each) for each in made]
        write.notify(f"{kind.name}.create.start", payload(sent), made[0])
        write.notify(f"{kind.name}.create.end", payload(views), *made)


def updated(write: Write, kind: Kind, body: Any, view: ResourceDict) -> None:
    write.notify(f"{kind.name}.update.start", {kind.name: body, "id": view["id"]}, view["id"])
    write.notify(f"{kind.name}.update.end", {kind.name: view}, view["id"])


def deleted(write: Write, kind: Kind, ids: Sequence[str]) -> None:
    """Each is shown as it was before the write, which may have taken it apart in several steps."""
    first = {c.current["id"]: c for c in reversed(write.changes) if c.kind == kind.name}
    for each in ids:
        if change := first.get(each):
            named, view = {f"{kind.name}_id": each}, change.original or change.current
            write.notify(f"{kind.name}.delete.start", named, each)
            write.notify(f"{kind.name}.delete.end", named | {kind.name: view}, each)
