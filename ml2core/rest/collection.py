"""The routes of one resource, made from its description."""

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import falcon

from ml2core.access.guard import Guard
from ml2core.api import (
    Action,
    BadRequest,
    HTTPBadRequest,
    RequestContext,
    ResourceDict,
    parsers,
)
from ml2core.db.spool import Spool
from ml2core.engine.checks import check_actions
from ml2core.engine.engine import Engine
from ml2core.engine.kind import Kind, fields_of
from ml2core.engine.operations import Create, Delete, Update, lock_revision
from ml2core.engine.write import Write

from .query import Query
from .wire import encode_list, read_json, send, send_spool

MAX_BULK = 1000

#: Takes the request, the response, the context and the path's fields by name.
Responder = Callable[..., None]


class Collection:
    """`scope` holds the parents' ids that the path gives, such as a rule's `qos_policy_id`."""

    def __init__(self, engine: Engine, kind: Kind) -> None:
        self._engine, self._kind = engine, kind
        self._name, self._plural = kind.name, kind.collection

    def routes(self) -> Iterator[tuple[str, str, Responder]]:
        path = f"/v2.0/{self._kind.resource.path or self._plural}"
        yield "GET", path, self._list
        yield "POST", path, self._create
        yield "GET", path + "/{id}", self._show
        yield "PUT", path + "/{id}", self._update
        yield "DELETE", path + "/{id}", self._delete
        yield from action_routes(self._engine, self._kind, self._kind.actions)

    def _list(
        self,
        request: falcon.Request,
        response: falcon.Response,
        context: RequestContext,
        **scope: str,
    ) -> None:
        query = Query(request)
        link = _checked_link(self._engine, context, self._kind, scope)
        page, filters = query.page(), query.filters | {name: [each] for name, each in link.items()}
        guard = _guard(request)
        guard.check_query(self._kind, [*filters, *dict(page.sorts)])

        def encode(pieces: Iterator[list[ResourceDict]]) -> Spool:
            ids: list[str] = []

            def show(views: list[ResourceDict]) -> Sequence[ResourceDict]:
                if page.limit:
                    ids.extend(view["id"] for view in views)
                allowed = guard.redacted(self._kind, guard.readable(self._kind, views))
                return query.select_fields(allowed)

            def links() -> dict[str, Any]:
                return {f"{self._plural}_links": query.links(page, ids)} if page.limit else {}

            return Spool(encode_list(self._plural, map(show, pieces), links))

        # The reply is whole before it starts: so any failure can be told, and a slow client holds
        # nothing of the database's.
        reply = self._engine.browse(context, self._name, filters, page, encode, for_caller=True)
        send_spool(response, reply)

    def _create(
        self,
        request: falcon.Request,
        response: falcon.Response,
        context: RequestContext,
        **scope: str,
    ) -> None:
        body = read_json(request)
        bulk = isinstance(body, dict) and self._plural in body
        items = self._bulk_items(body[self._plural]) if bulk else [self._unwrap(body)]
        # The write itself checks the parent, but not that it is below the URL's grandparent.
        link = _checked_link(self._engine, context, self._kind, scope) if len(scope) > 1 else scope
        scoped = [item | link if link and isinstance(item, dict) else item for item in items]
        guard = _guard(request)
        views = guard.redacted(
            self._kind, self._engine.perform(context, Create(self._kind, scoped, guard, bulk))
        )
        send(response, {self._plural: views} if bulk else {self._name: views[0]}, 201)

    def _show(
        self,
        request: falcon.Request,
        response: falcon.Response,
        context: RequestContext,
        id: str,
        **scope: str,
    ) -> None:
        guard, view = _guard(request), _in_scope(self._engine, context, self._kind, id, scope)
        if not guard.readable(self._kind, [view]):
            raise self._kind.resource.not_found(id)
        shown = Query(request).select_fields(guard.redacted(self._kind, [view]))
        send(response, {self._name: shown[0]})

    def _update(
        self,
        request: falcon.Request,
        response: falcon.Response,
        context: RequestContext,
        id: str,
        **scope: str,
    ) -> None:
        body = self._unwrap(read_json(request))
        if scope:
            _in_scope(self._engine, context, self._kind, id, scope)
        guard = _guard(request)
        view = self._engine.perform(
            context, Update(self._kind, id, body, guard, _wanted_revision(request))
        )
        send(response, {self._name: guard.redacted(self._kind, [view])[0]})

    def _delete(
        self,
        request: falcon.Request,
        response: falcon.Response,
        context: RequestContext,
        id: str,
        **scope: str,
    ) -> None:
        if read_json(request) is not None:
            raise HTTPBadRequest("A DELETE takes no body.")
        if scope:
            _in_scope(self._engine, context, self._kind, id, scope)
        self._engine.perform(
            context, Delete(self._kind, id, _guard(request), _wanted_revision(request))
        )
        send(response, None)

    def _unwrap(self, body: Any) -> Any:
        if not isinstance(body, dict) or self._name not in body:
            raise HTTPBadRequest(f'The body must be {{"{self._name}": {{...}}}}.')
        return body[self._name]

    def _bulk_items(self, items: Any) -> list[Any]:
        if not isinstance(items, list) or not items:
            raise HTTPBadRequest(f"{self._plural} must be a list of at least one {self._name}.")
        if len(items) > MAX_BULK:
            raise HTTPBadRequest(
                f"{self._plural} has {len(items)} items, and the limit is {MAX_BULK}. "
                "Split the request."
            )
        # Each item may come in a wrapper of its own.
        return [i[self._name] if isinstance(i, dict) and [*i] == [self._name] else i for i in items]


def _checked_link(
    engine: Engine, context: RequestContext, kind: Kind, scope: Mapping[str, str]
) -> dict[str, str]:
    """The attribute that names the URL's parent. `NotFound` unless the caller can see that one."""
    if not (kind.parent and kind.outer and kind.parent.path in scope):
        return {}
    above = dict(scope)
    parent_id = above.pop(kind.parent.path)
    _in_scope(engine, context, kind.outer, parent_id, above)
    return {kind.parent.path: parent_id}


def _in_scope(
    engine: Engine, context: RequestContext, kind: Kind, id: str, scope: Mapping[str, str]
) -> ResourceDict:
    """The resource, if the caller can see it and it is below the parents that the URL names."""
    link = _checked_link(engine, context, kind, scope)
    view = engine.view(context, kind.name, id, for_caller=True)
    if any(view[name] != value for name, value in link.items()):
        raise kind.resource.not_found(id)
    return view


def action_bases(kind: Kind | None) -> list[str]:
    """The paths that a kind's actions, or else a service's own, are served below."""
    paths = (kind.resource.path or kind.collection, *kind.resource.action_paths) if kind else ()
    return [f"/v2.0/{path}/" for path in paths] or ["/v2.0/"]


def action_routes(
    engine: Engine, kind: Kind | None, actions: Sequence[Action]
) -> Iterator[tuple[str, str, Responder]]:
    if kind is None:
        check_actions("A service plugin", actions)
    for action in actions:
        for base in action_bases(kind):
            act = functools.partial(_act, engine, kind, action, fields_of(base))
            yield action.method, base + action.path.lstrip("/"), act


def _act(
    engine: Engine,
    kind: Kind | None,
    action: Action,
    parents: Sequence[str],
    request: falcon.Request,
    response: falcon.Response,
    context: RequestContext,
    **fields: str,
) -> None:
    if kind and (scope := {name: fields[name] for name in parents}):
        if "id" in fields:
            _in_scope(engine, context, kind, fields["id"], scope)
        else:
            _checked_link(engine, context, kind, scope)
    _guard(request).check_action(kind, action, fields)
    asked = {name: Query(request).given(name) for name in action.query}
    run = functools.partial(action.run, context, read_json(request), **fields, **asked)
    if action.method == "GET":
        reply = Query(request).narrow(run())
    elif kind and "id" in fields and (wanted := _wanted_revision(request)) is not None:

        def run_at_revision(write: Write) -> Mapping[str, Any] | None:
            lock_revision(write, kind, fields["id"], wanted)
            return run()

        reply = engine.write(context, run_at_revision)
    else:
        reply = run()
    send(response, reply, action.status)


def _guard(request: falcon.Request) -> Guard:
    guard: Guard = request.context.guard
    return guard


def _wanted_revision(request: falcon.Request) -> int | None:
    """From If-Match. Other entity tags are ignored."""
    tags = (tag.strip().strip('"') for tag in (request.get_header("If-Match") or "").split(","))
    wanted = [tag.partition("=")[2] for tag in tags if tag.startswith("revision_number=")]
    if not wanted:
        return None
    try:
        (revision,) = wanted
        return parsers.integer()(revision)
    except ValueError:
        raise BadRequest("If-Match must be one revision_number=<integer>.") from None
