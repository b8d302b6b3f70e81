"""Refuse a create, an update and a delete at the last moment, and look for what they left."""

from typing import Any

import sqlalchemy as sa

from ml2core.db.transaction import Transaction
from ml2core.engine.kind import Kind

from . import rules
from .makers import Makers
from .round_trips import own_attributes, settable


def check_rollback(makers: Makers, kind: Kind) -> None:
    with makers.scene(f"writes of a {kind.name} that are rolled back"):
        collection, body = makers.prepare(makers.red, kind)
        _roll_back(makers, kind, collection, "POST", collection, {kind.name: body})
        reply = makers.post(makers.red, kind, collection, body)
        if not _check_again(makers, "POST", reply.status, reply.body):
            return
        path = f"{collection}/{reply.body[kind.name]['id']}"
        names = {each.name for each in own_attributes(makers, kind) if each.allow_put}
        if "description" in kind.by_name or "name" in names:
            change = {"description" if "description" in kind.by_name else "name": "changed"}
            _roll_back(makers, kind, collection, "PUT", path, {kind.name: change})
        if _roll_back(makers, kind, collection, "DELETE", path, None):
            reply = makers.red.request("DELETE", path)
            _check_again(makers, "DELETE", reply.status, reply.body)


def _roll_back(
    makers: Makers, kind: Kind, collection: str, method: str, path: str, body: Any
) -> bool:
    """Whether the request came as far as the commit."""

    def state() -> dict[str, object]:
        listed = makers.red.request("GET", collection).body.get(kind.collection, ())
        shown = [settable(kind, view) for view in listed]
        return {f"what GET {kind.collection} shows": shown, **_tables(makers)}

    makers.bench.drain()
    before = state()
    with makers.bench.refusing():
        reply = makers.red.request(method, path, body)
    if is_refused := reply.error == (409, "KitVeto"):
        changed = [name for name, now in state().items() if now != before[name]]
        makers.report.check(
            rules.ROLLBACK, not changed, f"A refused {method}", f"changed {', '.join(changed)}"
        )
    return is_refused


def _check_again(makers: Makers, method: str, status: int, body: Any) -> bool:
    what = f"fails after it was rolled back once: {body}"
    return makers.report.check(rules.ROLLBACK, status < 300, f"A {method}", what)


def _tables(makers: Makers) -> dict[str, object]:
    def read(tx: Transaction) -> dict[str, object]:
        connection, everything = tx.connection, sa.select(sa.text("*"))
        return {
            f"the table {name}": connection.execute(everything.select_from(sa.table(name))).all()
            for name in sa.inspect(connection).get_table_names()
        }

    return makers.bench.server.database.read(read)
