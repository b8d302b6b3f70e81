"""Keep a resource from growing, a request at a time, past what a message or a row can carry.

Only growth is refused, so what is already too large can still be shrunk and deleted.
"""

import msgspec

from ml2core.api import BadRequest, Document, Request

from .kind import Kind

#: Of a list that clients set, unless its parser takes a longer one in one request.
MAX_SET_ITEMS = 1000
#: Of a list that the server keeps, such as a network's subnets.
MAX_KEPT_ITEMS = 10_000
#: A journal entry holds a resource twice, and MariaDB takes 16 MiB in a statement.
MAX_BYTES = 4 * 1024 * 1024


class LimitExceeded(BadRequest):
    pass


def check(kind: Kind, new: Document, old: Document | None, request: Request | None) -> None:
    # A new document's lists have just passed their parsers.
    longer = [] if old is None else _longer_lists(new, old)
    shown, sent = [name for name in longer if name in kind.by_name], request or {}
    for name in shown:
        limit = MAX_SET_ITEMS if kind.by_name[name].parse else MAX_KEPT_ITEMS
        if len(new[name]) > max(limit, len(sent.get(name) or ())):
            raise LimitExceeded(
                f"The {name} of {kind.name} {new['id']} would have {len(new[name])} items, "
                f"and the limit is {limit}. Remove some first."
            )
    if not (longer or sent) or (size := _size(new)) <= MAX_BYTES:
        return
    if shown or old is None or _size(old) <= MAX_BYTES:
        raise LimitExceeded(
            f"The {kind.name} {new['id']} would be {size} bytes of JSON, and the limit is "
            f"{MAX_BYTES}. Remove some of what it lists first."
        )


def _longer_lists(new: Document, old: Document) -> list[str]:
    lists = (name for name, value in new.items() if type(value) is list and value)
    return [name for name in lists if len(new[name]) > len(old.get(name) or ())]


def _size(document: Document) -> int:
    return len(msgspec.json.encode(document))
