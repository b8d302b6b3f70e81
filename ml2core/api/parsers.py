"""Parsers for `Attribute`. Each returns the value in its one stored form, or raises ValueError."""

import ipaddress
import json
import re
import reprlib
import uuid
from collections.abc import Callable, Collection, Mapping
from typing import Any, TypeVar

from .errors import ApiError, HTTPBadRequest, InvalidInput

__all__ = [
    "boolean",
    "cidr",
    "described",
    "fixed_ips",
    "identifier",
    "integer",
    "ip_address",
    "ip_version",
    "json_object",
    "list_of",
    "mac_address",
    "no_zones",
    "one_of",
    "optional",
    "parse_value",
    "record",
    "route",
    "schema_of",
    "text",
]

_T = TypeVar("_T")
_Parser = TypeVar("_Parser", bound=Callable[[Any], Any])

_INTEGER = re.compile(r"\s*[+-]?[0-9]{1,40}\s*")
_MAC = re.compile(
    r"[0-9a-f]{1,2}([:-])(?:[0-9a-f]{1,2}\1){4}[0-9a-f]{1,2}"
    r"|[0-9a-f]{4}([.:-]?)[0-9a-f]{4}\2[0-9a-f]{4}"
)
_UUID = re.compile(r"[0-9a-fA-F]{8}(-?[0-9a-fA-F]{4}){3}-?[0-9a-fA-F]{12}")
# PostgreSQL stores no NUL, and no database stores half of a surrogate pair.
_UNSTORABLE = re.compile("[\x00\ud800-\udfff]")


class _WrongKind(InvalidInput, ValueError):
    """Neutron answers InvalidInput, not HTTPBadRequest, for a bad boolean or integer."""

    def __init__(self, message: str) -> None:
        super().__init__(message, error_type="InvalidInput")


def described(**schema: Any) -> Callable[[_Parser], _Parser]:
    """Decorate a parser with the JSON Schema of what it takes, for /openapi.json.

    As in `@described(type="string", maxLength=8)`. The parser still does all the checking.
    Replies are described by the same types, so list the type that it returns too.
    """

    def describe(parse: _Parser) -> _Parser:
        vars(parse)["json_schema"] = schema
        return parse

    return describe


def schema_of(parse: Callable[[Any], Any] | None) -> dict[str, Any]:
    """The JSON Schema that a parser is `described` with; else the empty one, which allows all."""
    return getattr(parse, "json_schema", {})


def as_invalid_input(parse: Callable[[Any], _T]) -> Callable[[Any], _T]:
    """Make a parser's errors `InvalidInput`, for attributes that Neutron refuses with that type."""

    @described(**schema_of(parse))
    def parse_or_refuse(value: Any) -> _T:
        try:
            return parse(value)
        except ValueError as error:
            raise _WrongKind(str(error)) from None

    return parse_or_refuse


def _show(value: Any) -> str:
    brief = reprlib.Repr()
    brief.maxstring = 80
    return brief.repr(value)


def parse_value(name: str, parse: Callable[[Any], _T], value: Any) -> _T:
    """Run a parser, and name the attribute in its error."""
    try:
        return parse(value)
    except ApiError as error:
        if isinstance(error, ValueError):
            error.message = f"Invalid input for {name}. Reason: {error.message}."
            error.args = (error.message,)
        raise
    except (ValueError, TypeError, AttributeError, LookupError, OverflowError) as error:
        raise HTTPBadRequest(f"Invalid input for {name}. Reason: {error}.") from None


def text(max_length: int = 255, *, min_length: int = 0) -> Callable[[Any], str]:
    @described(type="string", minLength=min_length, maxLength=max_length)
    def parse(value: Any) -> str:
        if not isinstance(value, str):
            raise ValueError(f"{_show(value)} is not a string")
        if len(value) > max_length:
            raise ValueError(f"{_show(value)} exceeds the maximum length of {max_length}")
        if len(value) < min_length:
            raise ValueError(f"it needs at least {min_length} character(s)")
        if _UNSTORABLE.search(value):
            raise ValueError(f"{_show(value)} holds a NUL or a lone surrogate")
        return value

    return parse


@described(type="boolean")
def boolean(value: Any) -> bool:
    if isinstance(value, int | str):
        spelling = str(value).strip().lower()
        if spelling in ("true", "t", "yes", "y", "on", "1"):
            return True
        if spelling in ("false", "f", "no", "n", "off", "0"):
            return False
    raise _WrongKind(f"{_show(value)} is not a boolean; use true or false")


def integer(minimum: int = -(2**63), maximum: int = 2**63 - 1) -> Callable[[Any], int]:
    @described(type="integer", minimum=minimum, maximum=maximum)
    def parse(value: Any) -> int:
        spelt = isinstance(value, str) and _INTEGER.fullmatch(value)
        if not (type(value) is int or spelt or (type(value) is float and value.is_integer())):
            raise _WrongKind(f"{_show(value)} is not an integer")
        if not minimum <= int(value) <= maximum:
            raise ValueError(f"{_show(value)} is not between {minimum} and {maximum}")
        return int(value)

    return parse


def one_of(*choices: _T) -> Callable[[Any], _T]:
    @described(enum=choices)
    def parse(value: Any) -> _T:
        if value not in choices:
            raise ValueError(f"{_show(value)} is not one of {', '.join(map(str, choices))}")
        return choices[choices.index(value)]

    return parse


@described(type="string", format="uuid")
def identifier(value: Any) -> str:
    """A UUID."""
    if not isinstance(value, str) or not _UUID.fullmatch(value):
        raise ValueError(f"{_show(value)} is not a valid UUID")
    return str(uuid.UUID(value))


@described(type="string", examples=["192.0.2.10"])
def ip_address(value: Any) -> str:
    try:
        # A scope such as %eth0 is free text, which must not pass for an address.
        if isinstance(value, str) and "%" not in value:
            return str(ipaddress.ip_address(value))
    except ValueError:
        pass
    raise ValueError(f"{_show(value)} is not a valid IP address")


@described(type="string", examples=["192.0.2.0/24"])
def cidr(value: Any) -> str:
    """A prefix with its length. Host bits are cleared."""
    try:
        if isinstance(value, str) and "/" in value and "%" not in value:
            return str(ipaddress.ip_network(value, strict=False))
    except ValueError:
        pass
    raise ValueError(f"{_show(value)} is not a valid CIDR, such as 192.0.2.0/24")


@described(type="string", examples=["fa:16:3e:00:00:01"])
def mac_address(value: Any) -> str:
    if isinstance(value, str) and _MAC.fullmatch(value.lower()):
        octets = bytes.fromhex("".join(part.zfill(2) for part in re.split("[:.-]", value)))
        if octets not in (b"\x00" * 6, b"\xff" * 6):
            return octets.hex(":")
    raise ValueError(f"{_show(value)} is not a valid MAC address")


def optional(parse: Callable[[Any], _T]) -> Callable[[Any], _T | None]:
    """Accept null as well."""

    @described(anyOf=[schema_of(parse), {"type": "null"}])
    def parse_or_pass(value: Any) -> _T | None:
        return None if value is None else parse(value)

    return parse_or_pass


def list_of(
    parse: Callable[[Any], _T], *, max_items: int = 1000, unique: bool = False
) -> Callable[[Any], list[_T]]:
    """A list; null is the empty one."""

    @described(type="array", items=schema_of(parse), maxItems=max_items, uniqueItems=unique)
    def parse_list(value: Any) -> list[_T]:
        if value is None:
            return []
        if not isinstance(value, list):
            raise ValueError(f"{_show(value)} is not a list")
        if len(value) > max_items:
            raise ValueError(f"{len(value)} items are more than the limit of {max_items}")
        items = [parse(item) for item in value]
        if unique:
            seen = set()
            for spelling in map(repr, items):
                if spelling in seen:
                    raise ValueError(f"{spelling} is listed twice")
                seen.add(spelling)
        return items

    return parse_list


def record(
    keys: Mapping[str, Callable[[Any], Any]], *, optional_keys: Collection[str] = ()
) -> Callable[[Any], dict[str, Any]]:
    """An object with only these keys."""

    @described(
        type="object",
        properties={key: schema_of(each) for key, each in keys.items()},
        required=[key for key in keys if key not in optional_keys],
        additionalProperties=False,
    )
    def parse(value: Any) -> dict[str, Any]:
        if not isinstance(value, dict):
            raise ValueError(f"{_show(value)} is not an object with {', '.join(keys)}")
        if unknown := [key for key in value if key not in keys]:
            raise ValueError(f"unknown key {_show(unknown[0])}; the keys are {', '.join(keys)}")
        if missing := [key for key in keys if key not in value and key not in optional_keys]:
            raise ValueError(f"{_show(value)} lacks {', '.join(missing)}")
        return {key: parse_key(value[key]) for key, parse_key in keys.items() if key in value}

    return parse


def json_object(max_length: int) -> Callable[[Any], dict[str, Any]]:
    """Any object of at most this many characters of JSON; null is the empty one."""

    @described(type="object")
    def parse(value: Any) -> dict[str, Any]:
        if value is None:
            return {}
        if not isinstance(value, dict):
            raise ValueError(f"{_show(value)} is not an object")
        try:
            encoded = json.dumps(value, allow_nan=False, ensure_ascii=False)
            encoded.encode()
        except (TypeError, ValueError, RecursionError) as error:
            raise ValueError(f"it cannot be stored as JSON: {error}") from None
        if len(encoded) > max_length:
            raise ValueError(f"it exceeds the maximum of {max_length} characters of JSON")
        copy: dict[str, Any] = json.loads(encoded)
        return copy

    return parse


@described(type="array", maxItems=0)
def no_zones(value: Any) -> list[str]:
    """For `availability_zone_hints`, which must be empty or null."""
    if value not in (None, []):
        raise ValueError("this server has no availability zones")
    return []


@described(enum=[4, 6])
def ip_version(value: Any) -> int:
    return one_of(4, 6)(integer()(value))


@described(**schema_of(cidr))
def _destination(value: Any) -> str:
    cidr(value)
    if (prefix := ipaddress.ip_network(value)).is_loopback:
        raise ValueError(f"{prefix} is loopback, which cannot be routed")
    return str(prefix)


#: An object with a `destination` and a `nexthop`.
route = record({"destination": _destination, "nexthop": ip_address})

_FIXED_IP_KEYS = {"subnet_id": identifier, "ip_address": ip_address}
_FIXED_IPS = list_of(record(_FIXED_IP_KEYS, optional_keys=_FIXED_IP_KEYS))


@described(**schema_of(_FIXED_IPS))
def fixed_ips(value: Any) -> list[dict[str, str]]:
    """Objects with a `subnet_id`, an `ip_address` or both."""
    if value is None:
        raise ValueError("None is not a list")
    ips = _FIXED_IPS(value)
    list_of(str, unique=True)([ip["ip_address"] for ip in ips if "ip_address" in ip])
    return ips
