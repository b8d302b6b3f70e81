"""The parsers and merge rules of a port's lists."""

from ipaddress import ip_interface
from typing import Any

from ml2core.api import BadRequest, Document, InvalidInput, parsers

_OPTION = parsers.record(
    {
        "opt_name": parsers.text(64, min_length=1),
        "opt_value": parsers.optional(parsers.text()),
        "ip_version": parsers.ip_version,
    },
    optional_keys=["ip_version"],
)
# A blank value of these means "send none"; of any other it is a mistake.
_MAY_BE_BLANK = ("router", "classless-static-route")


def _pair_address(value: Any) -> str:
    if isinstance(value, str) and "/" in value:
        parsers.cidr(value)
        address = str(ip_interface(value))
    else:
        address = parsers.ip_address(value)
    if ip_interface(address).network.is_multicast:
        raise ValueError(f"{address} is a multicast address")
    return address


def _pair_mac(value: Any) -> str:
    mac = parsers.mac_address(value)
    if int(mac[:2], 16) & 1:
        raise ValueError(f"{mac} is a multicast address")
    return mac


def parse_address_pair(value: Any) -> dict[str, Any]:
    if isinstance(value, dict) and "ip_address" not in value:
        raise BadRequest(
            "Each entry of allowed_address_pairs needs an ip_address.",
            error_type="AllowedAddressPairsMissingIP",
        )
    keys = {"ip_address": _pair_address, "mac_address": parsers.optional(_pair_mac)}
    return parsers.record(keys, optional_keys=["mac_address"])(value)


def complete_address_pairs(port: Document, limit: int) -> list[dict[str, str]]:
    """A pair that names no MAC takes the port's."""
    pairs = [
        {"mac_address": p.get("mac_address") or port["mac_address"], "ip_address": p["ip_address"]}
        for p in port["allowed_address_pairs"]
    ]
    if len(pairs) > limit:
        raise BadRequest(
            f"allowed_address_pairs has more than {limit} entries, the limit of "
            "max_allowed_address_pair.",
            error_type="AllowedAddressPairExhausted",
        )
    for position, pair in enumerate(pairs):
        if pair in pairs[:position]:
            raise BadRequest(
                f"allowed_address_pairs has {pair['ip_address']} with {pair['mac_address']} twice.",
                error_type="DuplicateAddressPairInRequest",
            )
    return pairs


def _dhcp_option(value: Any) -> dict[str, Any]:
    option = {"ip_version": 4} | _OPTION(value)
    name, text = str(option["opt_name"]), option["opt_value"]
    blank = isinstance(text, str) and not text.strip() and name not in _MAY_BE_BLANK
    if blank or not name.strip() or {"\n", "\r"} & set(f"{name}{text}"):
        raise InvalidInput(
            f"extra_dhcp_opts has the option {name!r}, whose name or value is blank or has a "
            "line break."
        )
    return option


parse_dhcp_options = parsers.as_invalid_input(parsers.list_of(_dhcp_option))


def merge_dhcp_options(old: list[Document], sent: list[Document]) -> list[Document]:
    """An option replaces the one of its name and IP version; a null value removes it."""
    merged = {(option["opt_name"], option["ip_version"]): option for option in old + sent}
    return [option for option in merged.values() if option["opt_value"] is not None]
