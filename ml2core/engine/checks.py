"""Find the mistakes in a description at the start. Each would otherwise fail a request later."""

import inspect
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any

import msgspec
import sqlalchemy as sa

from ml2core.api import (
    ATTR_NOT_SPECIFIED,
    Action,
    Attribute,
    ConfigError,
    Index,
    Reference,
    Resource,
    ResourceExtension,
)

from .kind import Kind, fields_of, stored_type

_MEMBERS = {"attributes": Attribute, "references": Reference, "indexes": Index, "actions": Action}
_METHODS = ("GET", "POST", "PUT", "PATCH", "DELETE", "HEAD")
# The journal and the quotas store a kind's name in 64 characters.
_NAME = re.compile(r"[a-z][a-z0-9_]{0,63}")
_PATH = re.compile(r"(/([\w.:-]+|\{[a-z_]\w*\}))+", re.ASCII)
_STAMPS = ("revision_number", "created_at", "updated_at")
_COLUMN_TYPES = (sa.String, sa.Integer, sa.Boolean, sa.Float)


def check_part(part: object) -> None:
    """What can be seen in a resource or an extension alone."""
    if not isinstance(part, ResourceExtension):
        raise ConfigError(
            f"get_api_resources() gave {part!r}. Give instances of Resource or ResourceExtension."
        )
    _refuse(part, _of_part(part))


def check_kind(kind: Kind) -> None:
    """What shows once the extensions and the parents are in place."""
    for mistakes in (_of_essentials, _of_parent, _of_references, _of_columns):
        _refuse(kind.resource, mistakes(kind))
    for part in kind.parts:
        check_actions(part, part.actions, kind)


def check_actions(owner: object, actions: Iterable[Action], kind: Kind | None = None) -> None:
    for action in actions:
        _refuse(f"{owner}, in {action.method} {action.path},", _of_action(action, kind))


def check_tables(connection: sa.Connection, kinds: Iterable[Kind]) -> None:
    """Compare plugins' tables with the database. The schema's revision covers the core's tables."""
    for part in (part for kind in kinds for part in kind.parts):
        if not type(part).__module__.startswith("ml2core."):
            for table in tables_of(part):
                _refuse(part, _of_table(sa.inspect(connection), table))


def tables_of(part: ResourceExtension[Any]) -> list[sa.Table]:
    own = [part.table] if isinstance(part, Resource) else []
    return own + [index.owner.table for index in part.indexes]


def _refuse(owner: object, mistakes: Iterator[str]) -> None:
    if mistake := next(mistakes, None):
        raise ConfigError(f"{owner} {mistake}")


def _of_part(part: ResourceExtension[Any]) -> Iterator[str]:
    needed = ("name", "collection", "table") if isinstance(part, Resource) else ("name",)
    if missing := [name for name in needed if not hasattr(part, name)]:
        yield f"must set {' and '.join(missing)}."
    for member, cls in _MEMBERS.items():
        items = getattr(part, member)
        if not isinstance(items, Sequence) or not all(isinstance(each, cls) for each in items):
            yield f"must have a list of {cls.__name__} as its {member}."
    for attribute in part.attributes:
        if attribute.required and not (attribute.parse and attribute.allow_post):
            yield f"requires {attribute.name}, which no client can send. Give it a parser."
        if attribute.default is not ATTR_NOT_SPECIFIED and not _is_json(attribute.default):
            yield f"has a default for {attribute.name} that is not JSON data."
    for reference in part.references:
        if reference.lock not in ("shared", "exclusive", "parent", None):
            yield f"has lock={reference.lock!r}; use shared, exclusive, parent or None."
        if reference.on_delete not in ("refuse", "cascade", None):
            yield f"has on_delete={reference.on_delete!r}; use refuse, cascade or None."
        if reference.lock == "parent" and not isinstance(part, Resource):
            yield f'cannot give {part.name} a parent. Use lock="exclusive".'
    if not isinstance(part, Resource):
        return
    for name in (part.name, part.collection, part.object_type):
        if not _NAME.fullmatch(name):
            yield f"cannot be called {name!r}. Use up to 64 lower-case letters, digits and _."
    if part.name == part.collection:
        yield (
            "needs a collection that differs from its name, to tell a bulk request from one "
            "resource."
        )
    for path in (part.path or part.collection, *part.action_paths):
        if not _PATH.fullmatch(f"/{path}") or "id" in fields_of(path):
            yield f"cannot have the path {path!r}. Write it like racks/{{rack_id}}/slots."


def _of_essentials(kind: Kind) -> Iterator[str]:
    resource, attributes, columns = kind.resource, kind.by_name, kind.table.c
    cure = "STANDARD_ATTRIBUTES and tables.resource_table have them."
    if "id" not in attributes or "id" not in columns or "document" not in columns:
        yield f"needs the attribute id, and the columns id and document. {cure}"
    owned = "project_id" in attributes, "project_id" in columns
    if (any(owned) or resource.shareable) and not all(owned):
        yield f"needs project_id both as an attribute and as a column. {cure}"
    if resource.shareable and resource.nested:
        yield "cannot be shareable, since a nested resource is visible with its parent."


def _of_parent(kind: Kind) -> Iterator[str]:
    resource, parent = kind.resource, kind.parent
    in_path = fields_of(resource.path or "")
    if parent is None:
        if resource.nested or in_path:
            yield 'is below another resource, so it needs a Reference with lock="parent".'
        return
    if sum(each.lock == "parent" for each in kind.references) > 1:
        yield 'can have only one Reference with lock="parent". Make the others "exclusive".'
    link = kind.by_name.get(parent.path)
    if parent.path not in kind.table.c or not (link and link.parse and not link.allow_put):
        yield (
            f"names its parent in {parent.path}, so that needs a column, and an attribute with a "
            "parser and allow_put=False."
        )
    elif not link.required and parent.path not in in_path:
        yield f"always has a parent, so {parent.path} must be required, or be in its path."
    links, inner = list[str](), kind
    while inner.parent and inner.outer:
        if inner.outer is kind or len(links) > 10:
            yield 'would be its own parent. Use lock="exclusive" in place of "parent".'
        links.append(inner.parent.path)
        inner = inner.outer
    if in_path[::-1] != links[: len(in_path)]:
        yield f"has a path whose fields are not its parents' ids: {', '.join(links[::-1])}."


def _of_references(kind: Kind) -> Iterator[str]:
    tables = [kind.table, *(index.owner.table for index in kind.rows.indexes)]
    for reference in kind.references:
        name = reference.path.partition(".")[0]
        if name not in kind.by_name and not name.startswith("_"):
            yield f"has a Reference that names {name!r}, which is none of its attributes."
        if reference.column is not None and reference.column.table not in tables:
            yield f"has a Reference by the column {reference.column}, whose table needs an Index."
    for index in kind.rows.indexes:
        if not index.owner.table.primary_key.columns:
            yield f"has an Index in {index.owner.table.name}, and that table needs a primary key."


def _of_columns(kind: Kind) -> Iterator[str]:
    for name, column in kind.rows.columns.items():
        attribute, about = kind.by_name.get(name), f"has the column {column.name}"
        default = attribute.default if attribute else ATTR_NOT_SPECIFIED
        if not isinstance(stored_type(column), _COLUMN_TYPES) or isinstance(default, list | dict):
            yield (
                f"{about}, but a column holds one text, number or boolean. An attribute needs no "
                "column; to search a list quickly, use an Index."
            )
        if default not in (None, ATTR_NOT_SPECIFIED) and not _suits(column, default):
            yield f"{about}, whose type does not suit the default {default!r}."
        if column.nullable or name.startswith("_"):
            continue
        about += ", which is NOT NULL"
        if attribute is None or not attribute.stored:
            yield f"{about} and copies no stored attribute. Declare {name} in its attributes."
        elif _may_be_null(attribute) and not _sets_values(kind, name):
            yield (
                f"{about}, though its attribute may be null or left out. Make the column "
                "nullable=True, or give the attribute a default or required=True, and no null."
            )


def _may_be_null(attribute: Attribute) -> bool:
    if not attribute.required and attribute.default in (None, ATTR_NOT_SPECIFIED):
        return True
    try:
        return attribute.parse is not None and attribute.parse(None) is None
    except Exception:
        return False


def _sets_values(kind: Kind, name: str) -> bool:
    """Whether the engine sets the attribute, or the resource has code of its own that may."""
    stamps = _STAMPS if "revision_number" in kind.by_name else ()
    if name in ("id", "project_id", "tenant_id", *stamps, kind.parent and kind.parent.path):
        return True
    hooks = ("create", "before_create", "prepare")
    return any(getattr(type(kind.resource), h) is not getattr(Resource, h) for h in hooks)


def _suits(column: sa.Column[Any], value: object) -> bool:
    wanted = stored_type(column).python_type
    return type(value) is wanted or (wanted is float and type(value) is int)


def _is_json(value: object) -> bool:
    try:
        return bool(msgspec.json.decode(msgspec.json.encode(value)) == value)
    except TypeError:
        return False


def _of_action(action: Action, kind: Kind | None) -> Iterator[str]:
    if action.method not in _METHODS:
        yield f"needs one of the methods {', '.join(_METHODS)}."
    if not _PATH.fullmatch(f"/{action.path.lstrip('/')}"):
        yield "needs a path of words and whole {fields}, with single slashes between them."
    own = fields_of(action.path)
    if kind and own and own[0] != "id":
        yield f"must call its first field {{id}}, so that the policy judges that {kind.name}."
    paths = [kind.resource.path or "", *kind.resource.action_paths] if kind else [""]
    for path in paths:
        names = [*fields_of(path), *own, *action.query]
        if not _takes(action, names):
            arguments = ", ".join(["context", "body", *names])
            yield f"needs a `run` that takes ({arguments}), each name once."


def _takes(action: Action, names: Collection[str]) -> bool:
    try:
        inspect.signature(action.run).bind(None, None, **dict.fromkeys(names))
    except TypeError:
        return False
    return len(set(names)) == len(names)


def _of_table(inspector: sa.Inspector, table: sa.Table) -> Iterator[str]:
    cure = "Add a revision to the folder in the plugin's `migrations`, and run `ml2 db upgrade`."
    if not inspector.has_table(table.name):
        yield f"needs the table {table.name}, which the database lacks. {cure}"
    found = {each["name"]: each for each in inspector.get_columns(table.name)}
    if missing := [column.name for column in table.c if column.name not in found]:
        yield f"needs the column {missing[0]} in {table.name}, which the database lacks. {cure}"
    for name, column in found.items():
        may_be_null = table.c[name].nullable if name in table.c else column["default"] is None
        if may_be_null and not column["nullable"]:
            yield f"may leave {name} null, but the database's {table.name} refuses that. {cure}"
