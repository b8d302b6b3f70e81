"""Security groups, and each project's default group."""

from collections.abc import Collection, Iterable, Sequence

import sqlalchemy as sa

from ml2core.api import (
    STANDARD_ATTRIBUTES,
    ApiError,
    Attribute,
    Document,
    Filters,
    InUse,
    Request,
    RequestContext,
    Resource,
    ResourceDict,
    Write,
    parsers,
)
from ml2core.api.rules import READER

from . import crowds, tables
from .default_rules import DefaultRules, requests_for
from .rules import Rules

_DEFAULT = "default"

_COLUMNS = tables.groups.c
_IS_DEFAULT = _COLUMNS.default_for == sa.bindparam("project")
_DEFAULT_ID = sa.select(_COLUMNS.id).where(_IS_DEFAULT)
_ARE_DEFAULT = _COLUMNS.default_for.in_(sa.bindparam("projects", expanding=True))
_IS_WANTED = _ARE_DEFAULT | _COLUMNS.id.in_(sa.bindparam("ids", expanding=True))


class Groups(Resource):
    name = "security_group"
    collection = "security_groups"
    path = "security-groups"
    table = tables.groups
    attributes = (
        *STANDARD_ATTRIBUTES,
        Attribute("stateful", parsers.boolean, default=True),
        Attribute("shared", default=False),
        Attribute("security_group_rules", default=[]),
    )
    rules = {
        "shared_security_group": "field:security_groups:shared=True",
        "get_security_group": f"{READER} or rule:shared_security_group",
    }
    aliases = {
        "security-group": "Security groups and their rules",
        "rbac-security-groups": "Sharing security_groups with chosen projects",
        "security-groups-shared-filtering": "Finding the groups that are shared with a project",
        "stateful-security-group": "Groups whose rules check each packet on its own",
    }
    shareable = True

    def __init__(self, rules: Rules, default_rules: DefaultRules) -> None:
        self._rules, self._default_rules = rules, default_rules

    def in_use(self, resource_id: str, user: str) -> ApiError:
        return InUse(
            f"Security Group {resource_id} is in use. Take it off its ports first; "
            f"/v2.0/ports?security_groups={resource_id} lists them.",
            error_type="SecurityGroupInUse",
        )

    def create(self, write: Write, requests: Sequence[Request]) -> list[Document]:
        groups = [write.new_document(self.name, request) for request in requests]
        for group in groups:
            _refuse_default_name(group)
        self.defaults(write, {group["project_id"] for group in groups})
        return self._insert(write, groups, requests)

    def update(self, write: Write, document: Document, request: Request) -> None:
        if request.get("name", document["name"]) != document["name"]:
            _refuse_default_name(request)
            if "_default_for" in document:
                raise InUse(
                    "A project's default security group cannot be renamed.",
                    error_type="SecurityGroupCannotUpdateDefault",
                )
        if request.get("stateful", document["stateful"]) != document["stateful"]:
            self._refuse_if_used(write, document["id"])
        super().update(write, document, request)

    def _refuse_if_used(self, write: Write, group_id: str) -> None:
        ports = tables.members.select().where(tables.members.c.security_group_id == group_id)
        if write.connection.execute(ports.limit(1)).first():
            raise self.in_use(group_id, "a port")

    def delete(self, write: Write, document: Document) -> None:
        group_id, rules = document["id"], tables.rules.c
        if "_default_for" in document and not write.context.is_admin:
            raise InUse(
                "Only an admin can delete a project's default security group.",
                error_type="SecurityGroupCannotRemoveDefault",
            )
        either = (rules.security_group_id == group_id) | (rules.remote_group_id == group_id)
        found = write.find(self._rules.name, either)
        own = [rule for rule in found if rule["security_group_id"] == group_id]
        naming = [rule["id"] for rule in found if rule["security_group_id"] != group_id]
        self._rules.delete_many(write, list(write.lock(self._rules.name, naming).values()))
        # Drivers are to see the group's last state with its rules.
        write.view(self.name, group_id)
        write.remove(self._rules.name, own)
        write.remove(self.name, [document])

    def complete_views(self, context: RequestContext, views: Sequence[ResourceDict]) -> None:
        crowds.complete(self.core.store, views)

    def recompute(self, documents: Sequence[Document]) -> Iterable[Document]:
        return crowds.recomputed(self.core.store, documents)

    def before_search(self, context: RequestContext, filters: Filters) -> None:
        """A project that lists its groups always finds the default one."""
        asked = filters.get("project_id") or filters.get("tenant_id")
        project = asked[0] if asked and context.is_admin else context.project_id
        if not isinstance(project, str) or not 0 < len(project) <= 255:
            return
        if not self.core.store.select(_DEFAULT_ID.params(project=project)):
            self.core.store.write(context, lambda write: self.defaults(write, [project]))

    def use(self, write: Write, projects: Collection[str], ids: Collection[str]) -> dict[str, str]:
        """Hold these groups, and the projects' default ones, whose ids it returns by project.

        That is one statement, unless a group is missing or being changed.
        """
        if len(projects) == 1 and not ids:
            free = write.use_found(self.name, _IS_DEFAULT, project=min(projects))
        else:
            free = write.use_found(self.name, _IS_WANTED, projects=[*projects], ids=[*ids])
        found = {each["_default_for"]: each["id"] for each in free if "_default_for" in each}
        if missing := set(projects) - found.keys():
            found |= self.defaults(write, missing)
        return found

    def defaults(self, write: Write, projects: Collection[str]) -> dict[str, str]:
        """The id of each project's default group, which is made if it is missing."""

        def look() -> dict[str, str]:
            read = write.find(self.name, _ARE_DEFAULT, projects=[*projects])
            return {each["_default_for"]: each["id"] for each in read}

        found = look()
        if found.keys() >= set(projects):
            return found
        # There is no row to lock yet, and another server may be serving the same project.
        # The name sorts after the lanes that a new network holds, so that write need not restart.
        write.lock_name(*(f"new default security group of {each}"[:255] for each in projects))
        found = look()
        names = {"name": _DEFAULT, "description": "Default security group"}
        missing = [
            write.new_document(self.name, names | {"project_id": project})
            | {"_default_for": project}
            for project in sorted(set(projects) - found.keys())
        ]
        return found | {each["_default_for"]: each["id"] for each in self._insert(write, missing)}

    def _insert(
        self, write: Write, bare: Sequence[Document], requests: Sequence[Request] | None = None
    ) -> list[Document]:
        default_rules = self._default_rules.current(write)
        rules = [
            [
                self._rules.new_rule(write, group, each)
                for each in requests_for(group, default_rules)
            ]
            for group in bare
        ]
        flat = [rule for own in rules for rule in own]
        if requests:
            # A group that a client asks for needs room for its rules; a default one does not.
            write.charge_quota(self._rules.name, flat)
        groups = list(map(self._rules.with_rules, bare, rules))
        write.add(self.name, groups, requests)
        write.add(self._rules.name, flat)
        return groups


def _refuse_default_name(group: Document) -> None:
    if group["name"].lower() == _DEFAULT:
        raise InUse(
            "The name 'default' is kept for the project's default security group; choose another.",
            error_type="SecurityGroupDefaultAlreadyExists",
        )
