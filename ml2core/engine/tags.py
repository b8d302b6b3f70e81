"""Tags, for every resource that has the standard attributes."""

import functools
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import sqlalchemy as sa

from ml2core.api import (
    Action,
    BadRequest,
    FilterClause,
    Index,
    InvalidInput,
    NotFound,
    RequestContext,
    Resource,
    ResourceExtension,
    Write,
    parsers,
)
from ml2core.db.tables import tags

MAX_TAGS = 50
parse_tags = parsers.list_of(parsers.text(), unique=True)

_BODY = parsers.schema_of(parsers.record({"tags": parse_tags}))
_FILTERS = ("tags", "tags-any", "not-tags", "not-tags-any")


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


class Tags(ResourceExtension):
    """Below a parent its routes also get that one's id, which the engine has checked."""

    indexes = (
        Index(tags.c.resource_id, lambda each: [{"tag": tag} for tag in each.get("tags", ())]),
    )

    def __init__(self, resource: Resource[Any]) -> None:
        self.name, name = resource.name, resource.rule_name
        self._collection = resource.collection
        self._filters = {
            each: functools.partial(_filter, resource.table, each) for each in _FILTERS
        }
        reading = functools.partial(Action, rule=f"get_{name}:tags", default=f"rule:get_{name}")
        changing = functools.partial(
            Action, rule=f"update_{name}:tags", default=f"rule:update_{name}"
        )
        removing = functools.partial(changing, rule=f"delete_{name}:tags")
        self.actions = [
            reading("GET", "{id}/tags", self.show_all, reply=_BODY),
            changing("PUT", "{id}/tags", self.replace_all, body=_BODY, reply=_BODY),
            changing("POST", "{id}/tags", self.add_many, body=_BODY, reply=_BODY),
            removing("DELETE", "{id}/tags", self.remove_all),
            reading("GET", "{id}/tags/{tag}", self.check),
            changing("PUT", "{id}/tags/{tag}", self.add, status=201),
            removing("DELETE", "{id}/tags/{tag}", self.remove),
        ]

    def filters(self, context: RequestContext) -> Mapping[str, FilterClause]:
        return self._filters

    def show_all(self, context: RequestContext, body: Any, id: str, **_: str) -> dict[str, Any]:
        return {"tags": self.core.get_resource(context, self.name, id)["tags"]}

    def replace_all(self, context: RequestContext, body: Any, id: str, **_: str) -> dict[str, Any]:
        self._edit(context, id, "update", _sent(body), lambda present, sent: sent)
        return {"tags": body["tags"]}

    def add_many(self, context: RequestContext, body: Any, id: str, **_: str) -> dict[str, Any]:
        self._edit(context, id, "create", _sent(body), operator.add)
        return {"tags": body["tags"]}

    def remove_all(self, context: RequestContext, body: Any, id: str, **_: str) -> None:
        self._edit(context, id, "delete_all", [], lambda present, sent: [])

    def check(self, context: RequestContext, body: Any, id: str, tag: str, **_: str) -> None:
        _without(self.show_all(context, body, id)["tags"], tag)

    def add(
        self, context: RequestContext, body: Any, id: str, tag: str, **_: str
    ) -> dict[str, Any]:
        self.add_many(context, {"tags": [tag]}, id)
        return {}

    def remove(self, context: RequestContext, body: Any, id: str, tag: str, **_: str) -> None:
        self._edit(context, id, "delete", [tag], lambda present, sent: _without(present, tag))

    def _edit(
        self,
        context: RequestContext,
        resource_id: str,
        event: str,
        sent: list[str],
        edit: Callable[[list[str], list[str]], list[str]],
    ) -> None:
        payload: dict[str, Any] = {"obj_resource": self._collection, "obj_resource_id": resource_id}
        if event != "delete_all":
            payload["tags"] = sent

        def work(write: Write) -> None:
            document = write.lock_one(self.name, resource_id)
            wanted = checked(edit(document.get("tags", []), sent))
            write.replace(self.name, [document | {"tags": wanted}])
            for phase in ("start", "end"):
                write.notify(f"tag.{event}.{phase}", payload, resource_id)

        self.core.store.write(context, work)
