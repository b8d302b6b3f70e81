"""What the code for each kind of resource works with."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, cast

import msgspec

from ml2core.api import Document, Segment, parsers
from ml2core.server import Server

from .report import Feature, Report
from .source import Row, Source

#: For rows that are older than Neutron's timestamps.
_LONG_AGO = "1970-01-01 00:00:00"
_JSON_OBJECT = msgspec.json.Decoder(dict[str, Any] | None)

ZONES = Feature("availability-zones", "Networks and routers may move to agents in any zone.")
INVALID = Feature(
    "invalid-values",
    "This server cannot use these values.",
    "Change or delete the resources in Neutron.",
    optional=False,
)


@dataclass
class Page:
    """Some rows of one of Neutron's tables. Each look-up is one query for all of them."""

    rows: list[Row]
    source: Source
    report: Report
    #: Its store has the kinds that were imported before this one.
    server: Server

    def __iter__(self) -> Iterator[tuple[Row, Document]]:
        """Each row, with the start of its document: id, owner, name and standard attributes."""
        standard = self.one("standardattributes", "id", key="standard_attr_id")
        tags = self.values("tags", "standard_attr_id", "tag", key="standard_attr_id")
        for row in self.rows:
            document = {"id": row["id"]}
            if "project_id" in row:
                document["project_id"] = document["tenant_id"] = row["project_id"] or ""
            if "name" in row:
                document["name"] = row["name"] or ""
            if own := standard.get(row.get("standard_attr_id")):
                document |= standard_attributes(own) | {"tags": tags[own["id"]]}
            yield row, document

    def of(self, rows: Iterable[Row]) -> "Page":
        """A page of other rows, to look further from."""
        return Page(list(rows), self.source, self.report, self.server)

    def many(self, table: str, column: str, key: str = "id") -> dict[Any, list[Row]]:
        """Another table's rows, by the `column` in which they have the `key` of one of ours."""
        found = defaultdict(list)
        for row in self.source.having(table, column, (each.get(key) for each in self.rows)):
            found[row[column]].append(row)
        return found

    def one(self, table: str, column: str, key: str = "id") -> dict[Any, Row]:
        return {each: rows[0] for each, rows in self.many(table, column, key).items()}

    def values(self, table: str, column: str, wanted: str, key: str = "id") -> dict[Any, list[Any]]:
        """Like `many`, with only the column `wanted`, sorted."""
        found = self.many(table, column, key).items()
        return defaultdict(list, {each: sorted(r[wanted] for r in rows) for each, rows in found})

    def value(self, table: str, column: str, wanted: str, key: str = "id") -> dict[Any, Any]:
        return {each: row[wanted] for each, row in self.one(table, column, key).items()}

    def imported(self, kind: str, ids: Iterable[str | None]) -> Mapping[str, Document]:
        engine = self.server.engine
        return engine.get(kind, filter(None, ids)) if kind in engine.kinds else {}

    def json_object(self, text: str | None, what: str, resource_id: str) -> dict[str, Any]:
        try:
            return _JSON_OBJECT.decode(text or "{}") or {}
        except msgspec.DecodeError:
            self.report.warn(
                f"{what} {resource_id} is not a JSON object, and is imported as empty."
            )
            return {}

    def schedules(self, table: str, column: str, agent_column: str) -> dict[str, Document]:
        """The keys that say which agents have a network or a router."""
        bound = self.values(table, column, agent_column)
        agents = self.imported("agent", (each for ids in bound.values() for each in ids))
        found: dict[str, Document] = defaultdict(dict)
        for resource_id, ids in bound.items():
            zones = {agents[each]["availability_zone"] for each in ids} - {None}
            hosts = {agents[each]["host"] for each in ids}
            found[resource_id] = {"_hosts": sorted(hosts), "availability_zones": sorted(zones)}
        return found

    def lose_zone_hints(self, hints: str | None, what: str, resource_id: str) -> None:
        if hints not in (None, "", "[]"):
            self.report.lose(ZONES, what, resource_id)


@dataclass(frozen=True)
class Conversion:
    """How the rows of one of Neutron's tables become the documents of one of our kinds."""

    table: str
    kind: str
    convert: Callable[[Page], Iterable[Document]]
    #: What is lost if this server lacks the kind.
    feature: Feature | None = None
    #: The same for attributes that it may lack.
    attributes: Mapping[str, Feature] = field(default_factory=dict)
    #: Attributes in which Neutron has allowed more than this server can use.
    checked: tuple[str, ...] = ()
    #: The table's primary key.
    key: str = "id"


def standard_attributes(row: Row) -> Document:
    created = row.get("created_at") or row.get("updated_at") or _LONG_AGO
    return {
        "description": row["description"] or "",
        "revision_number": row.get("revision_number", 0),
        "created_at": _iso(created),
        "updated_at": _iso(row.get("updated_at") or created),
    }


def _iso(moment: object) -> str:
    return f"{str(moment)[:19].replace(' ', 'T')}Z"


def pick(row: Row, *names: str) -> Document:
    return {name: row[name] for name in names}


def flags(row: Row, *names: str) -> Document:
    """MySQL keeps a boolean as a number."""
    return {name: bool(row[name]) for name in names}


def as_segment(row: Row) -> Segment:
    names = ("id", "network_id", "network_type", "segmentation_id")
    return cast(Segment, pick(row, *names) | {"physical_network": row["physical_network"] or None})


def mac(text: str) -> str:
    """Older releases stored a MAC in whatever form the client wrote it."""
    try:
        return parsers.mac_address(text)
    except ValueError:
        return text


def service(name: str, loss: str, plugin: str) -> Feature:
    return Feature(name, loss, f"Add {plugin} to [DEFAULT] service_plugins.")
