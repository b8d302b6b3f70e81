"""Filters, sorting and pagination, the same for every resource."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import msgspec
import sqlalchemy as sa

from ml2core.api import (
    ApiError,
    Attribute,
    Document,
    Filters,
    HTTPBadRequest,
    InvalidInput,
    RequestContext,
    ResourceDict,
    parsers,
)
from ml2core.api.parsers import parse_value
from ml2core.db import spool

from .kind import Kind
from .visibility import viewer_of

# How many rows to read at a time, when a filter that runs in Python must fill a page.
_SCAN = 1000

MakeViews = Callable[[Sequence[Document]], list[ResourceDict]]


@dataclass(frozen=True)
class Page:
    #: Attribute names, each with whether it ascends. The id always breaks ties.
    sorts: Sequence[tuple[str, bool]] = ()
    limit: int | None = None
    #: The id after which the page starts; with `reverse`, before which it ends.
    marker: str | None = None
    reverse: bool = False


def split_pair(name: str, text: str) -> tuple[str, str]:
    """A filter on a list of objects is written `key=value`."""
    key, equals, value = text.partition("=")
    if not equals:
        raise InvalidInput(f"Invalid input for {name}. Reason: {text!r} is not <key>=<value>.")
    return key, value


class Listing:
    def __init__(
        self,
        kind: Kind,
        context: RequestContext,
        filters: Filters,
        page: Page,
        *,
        for_caller: bool = False,
    ) -> None:
        """It lists every project's resources or, `for_caller`, what the caller may see."""
        store, viewer = kind.rows, viewer_of(context) if for_caller else None
        self._kind, self._store, self._page, self._viewer = kind, store, page, viewer
        self._filters = kind.filters(context) if filters else {}
        self._columns = {n: c for n, c in store.columns.items() if not n.startswith("_")}
        if "project_id" in self._columns:
            self._columns["tenant_id"] = self._columns["project_id"]
        self._where: list[sa.ColumnElement[bool]] = []
        self._tests: list[Callable[[ResourceDict], bool]] = []
        for name, values in filters.items():
            self._add_filter(name, [values] if isinstance(values, str) else values)
        if viewer is not None:
            is_narrow = any(self._columns.get(name) in store.indexed for name in filters)
            self._where.append(kind.visible_to(viewer.project_id, by_index=not is_narrow))
        if unsortable := [name for name, _ in page.sorts if name not in self._columns]:
            raise HTTPBadRequest(
                f"{unsortable} is invalid attribute for sort_keys; use {', '.join(self._columns)}."
            )
        order = dict(page.sorts)
        order.setdefault("id", True)
        self._order = [(name, ascends != page.reverse) for name, ascends in order.items()]

    def run(self, connection: sa.Connection, make_views: MakeViews) -> list[ResourceDict]:
        return [view for piece in self.pieces(connection, make_views) for view in piece]

    def pieces(
        self, connection: sa.Connection, make_views: MakeViews, *, alone: bool = False
    ) -> Iterator[list[ResourceDict]]:
        """The list a piece at a time. If no transaction is open, the rest takes no memory."""
        pieces = self._read(connection, make_views, alone)
        if self._page.reverse:
            return (piece[::-1] for piece in reversed(list(pieces)))
        return pieces

    def _read(
        self, connection: sa.Connection, make_views: MakeViews, alone: bool
    ) -> Iterator[list[ResourceDict]]:
        missing, after = self._page.limit, self._marked(connection)
        keys = [self._key(name) if up else self._key(name).desc() for name, up in self._order]
        query = self._store.documents.where(*self._where).order_by(*keys)
        batch = max(missing, _SCAN) if missing and self._tests else missing
        while missing != 0:
            rest = query if after is None else query.where(self._after(after, connection.dialect))
            count = 0
            with contextlib.closing(spool.json_lists(connection, rest, batch, alone=alone)) as rows:
                for documents in map(msgspec.json.decode, rows):
                    views, after = make_views(documents), documents[-1]
                    count += len(documents)
                    if self._tests:
                        views = [v for v in views if all(test(v) for test in self._tests)][:missing]
                    if missing is not None:
                        missing -= len(views)
                    if views:
                        yield views
                    if missing == 0:
                        return
            if count != batch:
                return

    def _marked(self, connection: sa.Connection) -> Document | None:
        if (marker := self._page.marker) is None:
            return None
        marked = [self._store.table.c.id == marker]
        if self._viewer is not None:
            marked.append(self._kind.visible_to(self._viewer.project_id))
        if not (found := marker.isprintable() and self._store.find(connection, *marked)):
            raise self._kind.resource.not_found(marker)
        return found[0]

    def _add_filter(self, name: str, values: Sequence[Any]) -> None:
        attribute = self._kind.by_name.get(name)
        if attribute is None and name not in self._filters:
            raise HTTPBadRequest(f"[{name!r}] is invalid attribute for filtering.")
        for value in values:
            if isinstance(value, str):
                parse_value(name, parsers.text(8192), value)
        if name in self._filters:
            self._where.append(self._filters[name](values))
        elif attribute is not None and name in self._columns:
            self._where.append(_column_filter(attribute, self._columns[name], values))
        elif attribute is not None:
            wanted = [*values, *(_normal_form(attribute, value) for value in values)]
            self._tests.append(lambda view: matches(view.get(name), wanted))

    def _key(self, name: str) -> sa.ColumnElement[Any]:
        """The databases disagree on where NULL sorts, so it is given a value."""
        column = self._columns[name]
        return sa.func.coalesce(column, _blank(column)) if column.nullable else column

    def _after(self, marker: Document, dialect: sa.Dialect) -> sa.ColumnElement[bool]:
        keys, bounds = [self._key(name) for name, _ in self._order], []
        for name, _ in self._order:
            column, value = self._columns[name], self._store.value(marker, name)
            bounds.append(sa.literal(_blank(column) if value is None else value, column.type))
        directions = [ascends for _, ascends in self._order]
        # MariaDB finds its place in an index only from the long form, the others only from this.
        if len(set(directions)) == 1 and dialect.name != "mysql":
            row, edge = sa.tuple_(*keys), sa.tuple_(*bounds)
            return row > edge if directions[0] else row < edge
        later: list[sa.ColumnElement[bool]] = []
        equal: list[sa.ColumnElement[bool]] = []
        for key, bound, ascends in zip(keys, bounds, directions, strict=True):
            later.append(sa.and_(*equal, key > bound if ascends else key < bound))
            equal.append(key == bound)
        return sa.or_(*later)


def _blank(column: sa.Column[Any]) -> object:
    if isinstance(column.type, sa.Boolean):
        return False
    return -1 if isinstance(column.type, sa.Integer) else ""


def _column_filter(
    attribute: Attribute, column: sa.Column[Any], values: Sequence[Any]
) -> sa.ColumnElement[bool]:
    wanted: list[Any]
    if isinstance(column.type, sa.Boolean):
        wanted = [parse_value(attribute.name, parsers.boolean, value) for value in values]
    elif isinstance(column.type, sa.Integer):
        normal = (_normal_form(attribute, value) for value in values)
        wanted = [parse_value(attribute.name, parsers.integer(), value) for value in normal]
    else:
        wanted = [str(_normal_form(attribute, value)) for value in values]
    # IN takes a tenth of a short list's time to build.
    return column == wanted[0] if len(wanted) == 1 else column.in_(wanted)


def _normal_form(attribute: Attribute, value: Any) -> Any:
    """As it would be stored, so that FA:16:… finds fa:16:…."""
    if isinstance(attribute.default, bool):
        return parse_value(attribute.name, parsers.boolean, value)
    try:
        return (attribute.parse and attribute.parse(value)) or value
    except ApiError:
        # Such as a text that is no boolean. A list's filter is no list, so it cannot be parsed.
        if isinstance(attribute.default, list) or "=" in str(value):
            return value
        raise
    except Exception:
        return value


def matches(value: Any, wanted: Sequence[Any]) -> bool:
    """No text matches null, not even the empty one, which a script's unset variable gives."""
    if isinstance(value, list):
        return any(matches(item, wanted) for item in value)
    if isinstance(value, dict):
        return any(f"{key}={item}" in wanted for key, item in value.items())
    if isinstance(value, bool):
        return value in wanted or str(value).lower() in (str(each).lower() for each in wanted)
    return value in wanted or (value is not None and str(value) in wanted)
