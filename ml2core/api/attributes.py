"""How a resource or an extension describes its part of the API."""

import enum
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import Any, Final


class _Missing(enum.Enum):
    NOT_SPECIFIED = enum.auto()


ATTR_NOT_SPECIFIED: Final = _Missing.NOT_SPECIFIED


@dataclass(frozen=True)
class Attribute:
    """One key of a resource. The description drives validation, storage, replies and filters.

    `parse` turns what the client sent into the stored value, or raises `ValueError` with the
    reason; `ml2core.api.parsers` has the usual ones. Without it the attribute is read-only.
    """

    name: str
    parse: Callable[[Any], Any] | None = None
    _: KW_ONLY
    #: For a create that omits the attribute, and for a resource that is older than it.
    default: Any = ATTR_NOT_SPECIFIED
    #: A new subnet or port that omits the attribute takes its network's value.
    inherit: bool = False
    required: bool = False
    allow_post: bool = True
    allow_put: bool = True
    #: The core keeps the value. False if the driver keeps it, and adds it in `extend_*_dict`.
    stored: bool = True
    #: False keeps it out of every reply, as for a parent's id that the URL gives. Drivers get it.
    visible: bool = True
    #: Who may see it, and who may set it, if not all who may see or change the resource: a check
    #: in oslo.policy's language, such as `rules.ADMIN`. Operators can override both.
    read_rule: str | None = None
    write_rule: str | None = None
