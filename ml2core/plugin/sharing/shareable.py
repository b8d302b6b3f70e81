"""What a resource gains by being shareable."""

from collections.abc import Mapping, Sequence
from typing import Any

import sqlalchemy as sa

from ml2core.api import (
    Attribute,
    Change,
    Document,
    Edit,
    FilterClause,
    Reference,
    RequestContext,
    Resource,
    ResourceExtension,
    parsers,
    rules,
)
from ml2core.db import tables
from ml2core.engine.engine import Engine
from ml2core.engine.write import Write

from ..networks import on_networks
from .policies import EVERYONE, SHARED, Policies, flagged

_ROWS = tables.rbac_policies.c


def parts(engine: Engine, resources: Sequence[Resource[Any]]) -> list[ResourceExtension[Any]]:
    policies = Policies(engine)
    shareable = {each.name: _Shareable(each, policies) for each in resources if each.shareable}
    policies.references = [Reference("object_id", kind, lock=None) for kind in shareable]
    return [policies, *shareable.values(), _SharedSubnets(shareable["network"])]


class _Shareable(ResourceExtension[Write]):
    follows_revisions = False

    def __init__(self, resource: Resource[Any], policies: Policies) -> None:
        self.name, self._resource, self._policies = resource.name, resource, policies
        if all(attribute.name != "shared" for attribute in resource.attributes):
            self.attributes = [Attribute("shared", default=False)]
        if (rule := f"get_{resource.rule_name}") not in resource.rules:
            self.rules = {rule: f"{rules.READER} or field:{resource.collection}:shared=True"}

    def prepare(self, write: Write, edits: Sequence[Edit]) -> None:
        self._policies.follow_flags(self._resource, write, edits)

    def changed(self, write: Write, changes: Sequence[Change]) -> None:
        created = [change.current for change in changes if change.operation == "create"]
        self._policies.follow_creates(self._resource, write, created)

    def recompute(self, documents: Sequence[Document]) -> list[Document]:
        own: dict[str, list[Document]] = {each["id"]: [] for each in documents}
        for policy in self.core.store.find(Policies.name, _ROWS.object_id.in_(own)):
            own[policy["object_id"]].append(policy)
        return [flagged(each, own[each["id"]]) for each in documents]

    def also_visible(self, project_id: str) -> Sequence[sa.ColumnElement[bool]]:
        return [self._granted(project_id)]

    def filters(self, context: RequestContext) -> Mapping[str, FilterClause]:
        def clause(values: Sequence[str]) -> sa.ColumnElement[bool]:
            shared = self._granted(context.project_id or "", _ROWS.action == SHARED)
            wanted = {parsers.parse_value("shared", parsers.boolean, value) for value in values}
            return sa.or_(sa.false(), *(shared if each else ~shared for each in wanted))

        return {"shared": clause}

    def _granted(self, project_id: str, *where: sa.ColumnElement[bool]) -> sa.ColumnElement[bool]:
        objects = sa.select(_ROWS.object_id).where(
            _ROWS.target_tenant.in_([project_id, EVERYONE]),
            _ROWS.object_type == self._resource.object_type,
            *where,
        )
        return self._resource.table.c.id.in_(objects)


class _SharedSubnets(ResourceExtension):
    """A subnet is shared when its network is."""

    name = "subnet"

    def __init__(self, networks: _Shareable) -> None:
        self._networks = networks

    def filters(self, context: RequestContext) -> Mapping[str, FilterClause]:
        of_network = self._networks.filters(context)["shared"]
        return {"shared": lambda values: on_networks(tables.subnets, of_network(values))}
