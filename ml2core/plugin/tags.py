"""Tags, for every resource that has the standard attributes."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import sqlalchemy as sa

from ml2core.api import BadRequest, InvalidInput, NotFound, RequestContext, parsers
from ml2core.db.tables import tags

from .resource import Action, Index, Resource
from .write import Write

if TYPE_CHECKING:
    from .plugin import Plugin

MAX_TAGS = 50
parse_tags = parsers.list_of(parsers.text(), unique=True)

_INDEX = Index(tags.c.resource_id, lambda document: [{"tag": tag} for tag in document["tags"]])


def attach(plugin: Plugin, resource: Resource) -> None:
    plugin.stores[resource.name].indexes.append(_INDEX)
    for name in ("tags", "tags-any", "not-tags", "not-tags-any"):
        resource.filters[name] = functools.partial(_filter, resource.table, name)
    routes = _Routes(plugin, resource)
    get, update, delete = (f"{op}_{resource.rule_name}:tags" for op in ("get", "update", "delete"))
    resource.actions += [
        Action("GET", "{id}/tags", routes.show_all, rule=get),
        Action("PUT", "{id}/tags", routes.replace_all, rule=update),
        Action("POST", "{id}/tags", routes.add_many, rule=update),
        Action("DELETE", "{id}/tags", routes.remove_all, rule=delete),
        Action("GET", "{id}/tags/{tag}", routes.check, rule=get),
        Action("PUT", "{id}/tags/{tag}", routes.add, status=201, rule=update),
        Action("DELETE", "{id}/tags/{tag}", routes.remove, rule=delete),
    ]


def checked(wanted: Sequence[str]) -> list[str]:
    """Tags as they are stored."""
    if len(set(wanted)) > MAX_TAGS:
        raise BadRequest(f"A resource can have at most {MAX_TAGS} tags.")
    return sorted(set(wanted))


def _filter(table: sa.Table, name: str, values: Sequence[str]) -> sa.ColumnElement[bool]:
    wanted = {tag for value in values for tag in value.split(",")}
    tagged = sa.select(tags.c.resource_id).where(tags.c.tag.in_(wanted))
    if not name.endswith("-any"):
        tagged = tagged.group_by(tags.c.resource_id).having(sa.func.count() == len(wanted))
    return table.c.id.not_in(tagged) if name.startswith("not-") else table.c.id.in_(tagged)


def _sent(body: Any) -> list[str]:
    if not isinstance(body, dict) or not isinstance(body.get("tags"), list):
        raise InvalidInput('The body must be {"tags": [...]}.')
    try:
        return parse_tags(body["tags"])
    except ValueError as error:
        raise InvalidInput(f"Invalid input for tags. Reason: {error}.") from None


def _without(present: list[str], tag: str) -> list[str]:
    if tag not in present:
        raise NotFound(f"Tag {tag} could not be found.", error_type="TagNotFound")
    return [each for each in present if each != tag]


class _Routes:
    def __init__(self, plugin: Plugin, resource: Resource) -> None:
        self._plugin, self._kind = plugin, resource.name

    def show_all(self, context: RequestContext, body: Any, id: str) -> dict[str, Any]:
        return {"tags": self._plugin.show(context, self._kind, id)["tags"]}

    def replace_all(self, context: RequestContext, body: Any, id: str) -> dict[str, Any]:
        self._edit(context, id, lambda present: _sent(body))
        return {"tags": body["tags"]}

    def add_many(self, context: RequestContext, body: Any, id: str) -> dict[str, Any]:
        self._edit(context, id, lambda present: present + _sent(body))
        return {"tags": body["tags"]}

    def remove_all(self, context: RequestContext, body: Any, id: str) -> None:
        self._edit(context, id, lambda present: [])

    def check(self, context: RequestContext, body: Any, id: str, tag: str) -> None:
        _without(self.show_all(context, body, id)["tags"], tag)

    def add(self, context: RequestContext, body: Any, id: str, tag: str) -> dict[str, Any]:
        self.add_many(context, {"tags": [tag]}, id)
        return {}

    def remove(self, context: RequestContext, body: Any, id: str, tag: str) -> None:
        self._edit(context, id, lambda present: _without(present, tag))

    def _edit(
        self, context: RequestContext, resource_id: str, edit: Callable[[list[str]], list[str]]
    ) -> None:
        def work(write: Write) -> None:
            document = self._plugin.lock(write, self._kind, resource_id)
            write.update(self._kind, [document | {"tags": checked(edit(document["tags"]))}])

        self._plugin.write(context, work)
