"""Let projects share every resource that says who uses it."""

import functools
from collections.abc import Sequence

import sqlalchemy as sa

from ml2core.api import RequestContext, ResourceDict, parsers
from ml2core.plugin.ml2 import Ml2Plugin
from ml2core.plugin.resource import Document, Resource
from ml2core.plugin.validation import parse_value

from .policies import EVERYONE, SHARED, Policies
from .tables import policies

_ALIASES = {"security_group": "rbac-security-groups", "subnetpool": "rbac-subnetpool"}


def attach(plugin: Ml2Plugin) -> None:
    """Call it once the other services have added their resources."""
    plugin.add_resource(rbac := Policies(plugin))
    for kind, resource in plugin.resources.items():
        if resource.used_by:
            plugin.preparers[kind].append(functools.partial(rbac.follow_flags, resource))
            resource.shared_with.append(functools.partial(_granted, resource))
            resource.personal_views.append(_show_as_shared)
            resource.personal_filters["shared"] = functools.partial(_shared_filter, resource)
            if kind in _ALIASES:
                plugin.aliases[_ALIASES[kind]] = (
                    f"Sharing {resource.collection} with chosen projects"
                )
    plugin.subnets.personal_filters["shared"] = lambda project, values: plugin.subnets.on_networks(
        _shared_filter(plugin.resources["network"], project, values)
    )


def _granted(
    resource: Resource, project_id: str, *where: sa.ColumnElement[bool]
) -> sa.ColumnElement[bool]:
    objects = sa.select(policies.c.object_id).where(
        policies.c.target_tenant.in_([project_id, EVERYONE]),
        policies.c.object_type == resource.object_type,
        *where,
    )
    return resource.table.c.id.in_(objects)


def _show_as_shared(context: RequestContext, document: Document, view: ResourceDict) -> None:
    if context.project_id in document.get("_shared_with", ()):
        view["shared"] = True


def _shared_filter(
    resource: Resource, project_id: str, values: Sequence[str]
) -> sa.ColumnElement[bool]:
    shared = _granted(resource, project_id, policies.c.action == SHARED)
    wanted = {parse_value("shared", parsers.boolean, value) for value in values}
    return sa.or_(sa.false(), *(shared if each else ~shared for each in wanted))
