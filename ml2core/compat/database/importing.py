"""The steps of an import. It writes rows, and not through the engine, so no driver or agent is
told.
"""

from collections.abc import Callable, Collection

from oslo_db import exception as db_errors

from ml2core.api import ApiError, ConfigError, Document
from ml2core.db import tables
from ml2core.db.transaction import Transaction
from ml2core.engine.kind import Kind
from ml2core.engine.store import decode
from ml2core.server import Server
from ml2core.verify import pools
from ml2core.verify.scratch import scratch_server

from . import leftovers, target
from .conversion import INVALID, Conversion, Page
from .kinds import CONVERSIONS
from .report import Feature, Report
from .source import Source, snapshot

#: Gets a table's name, how many of its rows are done, and how many it has.
Progress = Callable[[str, int, int], None]

#: These are stored even for a kind that does not show them.
_BOOKKEEPING = ("revision_number", "created_at", "updated_at", "project_id", "tenant_id")


class _Stopped(Exception):
    """Rolls the transaction back."""


def import_cloud(
    server: Server, url: str, leave_behind: Collection[str], progress: Progress
) -> Report:
    """Fill the server's empty database. If the report has obstacles, it stays empty."""
    target.check_empty(server)
    with snapshot(url) as source:
        return _attempt(server, source, leave_behind, progress)


def rehearse(server: Server, url: str, leave_behind: Collection[str], progress: Progress) -> Report:
    """The same import, into a temporary database."""
    with snapshot(url) as source, scratch_server(server.conf) as scratch:
        report = _attempt(scratch, source, leave_behind, progress)
    try:
        target.check_empty(server)
    except (ApiError, ConfigError) as error:
        report.warn(f"Before the import itself: {error}")
    return report


def _attempt(
    server: Server, source: Source, leave_behind: Collection[str], progress: Progress
) -> Report:
    report = Report(source.name, source.release, leave_behind)
    try:
        with server.schema.importing(lambda: target.check_empty(server)) as tx:
            target.clear(tx, source)
            for conversion in CONVERSIONS:
                _convert(conversion, server, tx, source, report, progress)
            _copy_quotas(tx, source, report)
            leftovers.account_for(source, report)
            _reserve_segments(server, tx, report)
            if report.obstacles:
                raise _Stopped
            pools.take_addresses(tx)
            for kind in server.engine.kinds.values():
                _recompute(kind, tx)
    except _Stopped:
        pass
    except db_errors.DBError as error:
        reason = getattr(error.inner_exception, "orig", error)
        raise ConfigError(f"the database refused one of Neutron's rows: {reason}") from None
    for name in sorted(set(leave_behind) - {feature.name for feature in report.losses}):
        report.warn(f"--leave-behind names {name}, which this cloud does not use.")
    return report


def _convert(
    conversion: Conversion,
    server: Server,
    tx: Transaction,
    source: Source,
    report: Report,
    progress: Progress,
) -> None:
    kind = server.engine.kinds.get(conversion.kind)
    done, total = 0, source.count(conversion.table)
    for rows in source.pages(conversion.table, conversion.key):
        documents = list(conversion.convert(Page(rows, source, report, server)))
        if kind is None:
            assert conversion.feature, f"every server has {conversion.kind}"
            for each in documents:
                report.lose(conversion.feature, conversion.kind, each["id"])
        elif documents:
            kind.rows.insert(tx.connection, [_fit(d, kind, conversion, report) for d in documents])
            report.counts[kind.resource.object_type] += len(documents)
        done += len(rows)
        progress(conversion.table, done, total)


def _fit(document: Document, kind: Kind, conversion: Conversion, report: Report) -> Document:
    """With just the attributes that this server has."""
    for name in document.keys() - kind.by_name.keys():
        if name.startswith("_") or name in _BOOKKEEPING:
            continue
        if document.pop(name) not in (None, "", []):
            unknown = Feature(f"{kind.name}.{name}", f"This server's {kind.name} has no {name}.")
            report.lose(conversion.attributes.get(name, unknown), kind.name, document["id"])
    for name in conversion.checked:
        if document.get(name) and (parse := kind.by_name[name].parse):
            try:
                parse(document[name])
            except (ApiError, ValueError):
                report.lose(INVALID, f"{name} of {kind.name}", document["id"])
    return kind.with_defaults(document)


def _copy_quotas(tx: Transaction, source: Source, report: Report) -> None:
    """Also those of kinds that this server lacks, which count once it has them."""
    rows = [
        {"project_id": row["project_id"], "resource": row["resource"], "maximum": row["limit"]}
        for row in source.rows("quotas")
        if None not in row.values()
    ]
    if rows:
        tx.connection.execute(tables.quotas.insert(), rows)
        report.counts["quota"] = len(rows)


def _reserve_segments(server: Server, tx: Transaction, report: Report) -> None:
    server.drivers.types.initialize(server.core)
    segments = pools.stored_segments(tx.connection)
    for segment, reason in pools.take_segments(server, tx, segments):
        cure = "Give this server Neutron's [ml2] type_drivers, and their options."
        refused = Feature("segments", f"A segment cannot be reserved: {reason}", cure, False)
        report.lose(refused, "network", segment["network_id"])


def _recompute(kind: Kind, tx: Transaction) -> None:
    """Work out what documents copy from each other, such as a network's `subnets`."""
    for page in kind.rows.pages(tx.connection):
        old = decode(row.document for row in page)
        pairs = zip(old, kind.recomputed(old), strict=True)
        if changed := [(before, after) for before, after in pairs if before != after]:
            kind.rows.update(tx.connection, changed)
