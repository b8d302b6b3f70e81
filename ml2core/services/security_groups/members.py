"""A port's `security_groups`."""

from collections.abc import Sequence

import sqlalchemy as sa

from ml2core.api import Attribute, BadRequest, Conflict, parsers
from ml2core.db.tables import ports
from ml2core.plugin.resource import Document, Index
from ml2core.plugin.write import Edit, Write

from . import tables
from .groups import Groups

_KEY = "security_groups"
_SECURED = "port_security_enabled"
_IDS = parsers.list_of(parsers.identifier, unique=True)

ATTRIBUTE = Attribute(_KEY, lambda value: sorted(_IDS(value)), default=[])


def addresses_of(port: Document) -> list[str]:
    """What a rule that names one of the port's groups matches."""
    return [each["ip_address"] for each in (*port["fixed_ips"], *port["allowed_address_pairs"])]


def _rows(port: Document) -> list[dict[str, str]]:
    addresses = " ".join(addresses_of(port))
    return [{"security_group_id": each, "addresses": addresses} for each in port.get(_KEY, ())]


INDEX = Index(tables.members.c.port_id, _rows)


def port_filter(values: Sequence[str]) -> sa.ColumnElement[bool]:
    members = tables.members.c
    return ports.c.id.in_(sa.select(members.port_id).where(members.security_group_id.in_(values)))


def prepare(groups: Groups, write: Write, edits: Sequence[Edit]) -> None:
    """Check the groups that requests name, and put other new ports in their default group."""
    named: set[str] = set()
    defaulted = []
    for edit in edits:
        if edit.document is None or edit.request is None:
            continue
        port, request = edit.document, edit.request
        secured = _is_secured(write, edit, port)
        if request.get(_KEY):
            if not secured:
                raise BadRequest(
                    f"A port needs {_SECURED} to have security_groups.",
                    error_type="PortSecurityAndIPRequiredForSecurityGroups",
                )
            named.update(set(request[_KEY]) - set((edit.original or {}).get(_KEY, ())))
        elif port.get(_KEY) and _SECURED in request and not secured:
            raise Conflict(
                f"Port {port['id']} has security groups. To turn off {_SECURED}, also set "
                "security_groups to [].",
                error_type="PortSecurityPortHasSecurityGroup",
            )
        elif edit.original is None and _KEY not in request and secured and not _is_trusted(port):
            defaulted.append(port)
    if named or defaulted:
        defaults = groups.use(write, {port["project_id"] for port in defaulted}, named)
        for port in defaulted:
            port[_KEY] = [defaults[port["project_id"]]]


def _is_trusted(port: Document) -> bool:
    return bool(port["device_owner"].startswith("network:"))


def _is_secured(write: Write, edit: Edit, port: Document) -> bool:
    if _SECURED not in write.plugin.resources["port"].by_name:
        return True
    # The extension driver, which runs later, turns it off for a trusted port that does not ask.
    if edit.original is None and _is_trusted(port) and _SECURED not in (edit.request or ()):
        return False
    return bool(port.get(_SECURED, True))


def projects_in(group_id: str) -> sa.Select[str]:
    return sa.select(ports.c.project_id).where(port_filter([group_id]))
