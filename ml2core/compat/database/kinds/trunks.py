"""Trunks, and what their ports' documents say of them."""

from collections.abc import Iterator

from ml2core.api import Document, stored

from ..conversion import Conversion, Page, flags, mac, pick, service

_TRUNKS = service("trunks", "These trunks' VMs lose their VLANs.", "trunk")


def _subports(page: Page) -> dict[str, list[Document]]:
    found = page.many("subports", "trunk_id")
    names = ("port_id", "segmentation_type", "segmentation_id")
    return {row["id"]: [pick(each, *names) for each in found[row["id"]]] for row in page.rows}


def _trunks(page: Page) -> Iterator[Document]:
    subports = _subports(page)
    for row, trunk in page:
        trunk |= pick(row, "port_id", "status") | flags(row, "admin_state_up")
        yield trunk | {"sub_ports": subports[row["id"]]}


def memberships(ports: Page) -> dict[str, Document]:
    """The further keys of each of these ports that is a parent or a subport."""
    if "trunk" not in ports.server.engine.kinds:
        return {}
    found: dict[str, Document] = {}
    trunk_ids = ports.value("subports", "port_id", "trunk_id")
    parents = {
        r["id"]: r["port_id"] for r in ports.source.having("trunks", "id", trunk_ids.values())
    }
    for port_id, trunk_id in trunk_ids.items():
        found[port_id] = stored.with_parent({}, parents[trunk_id])
    trunks = ports.of(ports.one("trunks", "port_id").values())
    subports = _subports(trunks)
    children = ports.of(each for listed in subports.values() for each in listed)
    macs = children.value("ports", "id", "mac_address", key="port_id")
    for row in trunks.rows:
        listed = [e | {"mac_address": mac(macs[e["port_id"]])} for e in subports[row["id"]]]
        found[row["port_id"]] = {"trunk_details": {"trunk_id": row["id"], "sub_ports": listed}}
    return found


CONVERSIONS = (Conversion("trunks", "trunk", _trunks, _TRUNKS),)
