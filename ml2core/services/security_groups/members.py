"""A port's `security_groups`."""

from collections.abc import Iterable, Mapping, Sequence

import sqlalchemy as sa

from ml2core.api import (
    Attribute,
    BadRequest,
    Change,
    Conflict,
    Document,
    Edit,
    FilterClause,
    Index,
    Reference,
    Request,
    RequestContext,
    ResourceExtension,
    Write,
    parsers,
)

from . import tables
from .groups import Groups

_KEY = "security_groups"
_DEFAULT = "_default_group"
_SECURED = "port_security_enabled"
_MOST_REMEMBERED = 10_000
_IDS = parsers.list_of(parsers.identifier, unique=True)


def addresses_of(port: Document) -> list[str]:
    """What a rule that names one of the port's groups matches."""
    return [each["ip_address"] for each in (*port["fixed_ips"], *port["allowed_address_pairs"])]


def memberships(port: Document | None) -> set[tuple[str, str]]:
    """Each group's id, with each address that the port gives it."""
    if port is None:
        return set()
    return {(group, address) for group in port.get(_KEY, ()) for address in addresses_of(port)}


def _rows(port: Document) -> list[dict[str, str]]:
    addresses = " ".join(addresses_of(port))
    return [{"security_group_id": each, "addresses": addresses} for each in port.get(_KEY, ())]


class MemberRows(ResourceExtension):
    """Kept in step even while security groups are off, so that they can be turned on again."""

    name = "port"
    indexes = (Index(tables.members.c.port_id, _rows),)


class Members(ResourceExtension):
    name = "port"
    attributes = (Attribute(_KEY, lambda value: sorted(_IDS(value)), default=[]),)
    references = (Reference(_KEY, Groups.name, column=tables.members.c.security_group_id),)
    aliases = {"port-security-groups-filtering": "Finding the ports of a security group"}

    def __init__(self, groups: Groups) -> None:
        self._groups = groups

    def filters(self, context: RequestContext) -> Mapping[str, FilterClause]:
        ids, members = self.core.store.columns("port")["id"], tables.members.c
        ports = sa.select(members.port_id)
        return {_KEY: lambda groups: ids.in_(ports.where(members.security_group_id.in_(groups)))}

    def before_create(self, write: Write, requests: Sequence[Request]) -> None:
        """Find the default group of each port that needs it, with the groups that others name."""
        own = write.context.project_id or ""
        if bare := [each for each in requests if self._needs_default(write, each)]:
            named = {group for request in requests for group in request.get(_KEY, ())}
            defaults = self._groups.use(write, {r.get("project_id", own) for r in bare}, named)
            for request in bare:
                request[_DEFAULT] = defaults[request.get("project_id", own)]

    def prepare(self, write: Write, edits: Sequence[Edit]) -> None:
        for edit in edits:
            if edit.document is None or edit.request is None:
                continue
            port, request = edit.document, edit.request
            if _DEFAULT in request:
                port[_KEY] = [request[_DEFAULT]]
            elif request.get(_KEY) and not self._is_secured(edit, port):
                raise BadRequest(
                    f"A port needs {_SECURED} to have security_groups.",
                    error_type="PortSecurityAndIPRequiredForSecurityGroups",
                )
            elif port.get(_KEY) and request.get(_SECURED) is False:
                raise Conflict(
                    f"Port {port['id']} has security groups. To turn off {_SECURED}, also set "
                    "security_groups to [].",
                    error_type="PortSecurityPortHasSecurityGroup",
                )
            if len(port.get(_KEY, ())) > 1 and port[_KEY] != (edit.original or {}).get(_KEY):
                _refuse_mixture(write.get(Groups.name, port[_KEY]).values())

    def _needs_default(self, write: Write, request: Request) -> bool:
        if _KEY in request or _is_trusted(request):
            return False
        return bool(
            request.get(_SECURED, write.view("network", request["network_id"]).get(_SECURED, True))
        )

    def _is_secured(self, edit: Edit, port: Document) -> bool:
        if (secured := self.core.store.show("port", port).get(_SECURED)) is None:
            return True
        # The extension driver, which runs later, turns it off for a trusted port that does not ask.
        if edit.original is None and _is_trusted(port) and _SECURED not in (edit.request or ()):
            return False
        return bool(secured)


class FirstNetwork(ResourceExtension):
    """A project gets its default group with its first network, so no port's create pays for it."""

    name = "network"

    def __init__(self, groups: Groups) -> None:
        self._groups = groups
        # If one of these has no group after all, its first port or list of groups makes it.
        self._served: set[str] = set()

    def changed(self, write: Write, changes: Sequence[Change]) -> None:
        """After the drivers' hooks, which would otherwise hold up the project's other networks."""
        owners = {c.current["project_id"] for c in changes if c.operation == "create"}
        if projects := owners - self._served:
            self._groups.defaults(write, projects)
            if len(self._served) > _MOST_REMEMBERED:
                self._served.clear()
            write.afterwards(lambda: self._served.update(projects))


def _refuse_mixture(groups: Iterable[Document]) -> None:
    ids = {group["stateful"]: group["id"] for group in groups}
    if len(ids) > 1:
        raise Conflict(
            f"A port cannot have both the stateful security group {ids[True]} and the stateless "
            f"{ids[False]}. Give it groups of one sort.",
            error_type="SecurityGroupConflict",
        )


def _is_trusted(port: Request) -> bool:
    return bool(port.get("device_owner", "").startswith("network:"))
