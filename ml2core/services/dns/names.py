"""Parsers of DNS names. Each gives the name in lower case."""

import re
from typing import Any

from ml2core.api import parsers

_LONGEST = 255
_LABEL = re.compile(r"[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?")
# A service that publishes a domain puts the request's own values in their place.
_KEYWORDS = ("<project_id>", "<project_name>", "<user_id>", "<user_name>")


def domain(value: Any) -> str:
    name = _name(value, room=_LONGEST - 2, keywords=_KEYWORDS)
    if name and not name.endswith("."):
        raise ValueError(f"{name!r} is not a FQDN; end it with a dot")
    return name


def relative_name(value: Any) -> str:
    if (name := _name(value, room=_LONGEST - 3)).endswith("."):
        raise ValueError(f"{name!r} is a FQDN; give a relative name, with no dot at its end")
    return name


def host_name(value: Any, within: str) -> str:
    """A relative name, or a full one in the domain `within`, unless that is empty."""
    name = _name(value, room=_LONGEST)
    if name and within and name.endswith(".") and not name.endswith(f".{within}"):
        raise ValueError(f"{name!r} is a FQDN, so it must end in '.{within}', the cloud's domain")
    if name and len(qualified(name, within)) > _LONGEST:
        raise ValueError(f"with the domain {within!r} it is longer than {_LONGEST} characters")
    return name


def qualified(name: str, within: str) -> str:
    return f"{name}.{within}" if within and not name.endswith(".") else name


def _name(value: Any, room: int, keywords: tuple[str, ...] = ()) -> str:
    name = parsers.text(room)(value).lower()
    labels = name.removesuffix(".").split(".") if name else []
    for label in labels:
        if not _LABEL.fullmatch(label) and label not in keywords:
            raise ValueError(
                f"{name!r} is no DNS name: each part must have 1 to 63 letters, digits and "
                "hyphens, with no hyphen at either end"
            )
    if len(labels) > 1 and labels[-1].isdecimal():
        raise ValueError(f"{name!r} is no DNS name: its last part must not be a number")
    return name
