"""What the server and its followers agree on."""

import hashlib
import re
from collections.abc import Mapping
from typing import Any, Final

import msgspec

#: A feed's name, and the key of one of its tables.
Name = tuple[str, str]

#: The version of every table of a feed that the server does not have.
NO_FEED: Final = 0
#: The version of a table that the server does not know to be followed.
UNFOLLOWED: Final = -1


class Update(msgspec.Struct):
    """What turns one version of a table into the next."""

    name: Name
    after: int
    version: int
    #: An item that is gone has None. If they are too large for a message, there are none.
    items: dict[str, Any] | None


def routing_key(name: Name) -> str:
    """No wildcard is left in it. Should two tables share one, followers drop the other's news."""
    return re.sub(r"[^A-Za-z0-9_.-]", "_", ".".join(name))[:200]


def digest(versions: Mapping[Name, int]) -> str:
    return hashlib.sha256(msgspec.json.encode(sorted(versions.items()))).hexdigest()[:32]
