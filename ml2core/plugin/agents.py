"""The agent registry: who has reported, what they can do, and whether they are alive."""

import functools
import hashlib
import logging
import re
import time
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import msgspec
import sqlalchemy as sa
from oslo_config import cfg

from ml2core.api import (
    Attribute,
    BadRequest,
    Document,
    FilterClause,
    HTTPBadRequest,
    PeriodicWorker,
    Request,
    RequestContext,
    Resource,
    Worker,
    parsers,
)
from ml2core.api.parsers import parse_value
from ml2core.db import tables
from ml2core.db.locks import Query
from ml2core.engine.engine import Engine
from ml2core.engine.store import decode
from ml2core.engine.write import Write, timestamp
from ml2core.managers.service_manager import ServiceManager

from .binding.binder import Binder
from .gathering import GATHER_SECONDS, GatheredHeartbeats

LOG = logging.getLogger(__name__)

_MAX_REPORT_JSON = 1_000_000
_TIME_FORM = "%Y-%m-%d %H:%M:%S"
_NAME = parsers.text(min_length=1)
_REQUIRED = {"agent_type": _NAME, "host": _NAME, "binary": parsers.text(), "topic": parsers.text()}
_OPTIONAL: dict[str, Callable[[Any], Any]] = {
    "configurations": parsers.json_object(_MAX_REPORT_JSON),
    "availability_zone": parsers.optional(parsers.text()),
}

_READ_AGENT = (
    sa.select(tables.agents.c.document)
    .where(tables.agents.c.host == sa.bindparam("host"))
    .where(tables.agents.c.agent_type == sa.bindparam("agent_type"))
)
_ID_OF_AGENT = _READ_AGENT.with_only_columns(tables.agents.c.id).scalar_subquery().correlate(None)
_DIGEST, _HEARD_AT = tables.agents.c.versions_digest, tables.agents.c.heartbeat_timestamp
# Of the next set of versions, the agent with the latest heartbeat. It reads one entry of the index.
_NEXT_VERSIONS = (
    sa.select(_DIGEST, _HEARD_AT, tables.agents.c.document)
    .with_hint(
        tables.agents, "FORCE INDEX (ix_agents_versions_digest_heartbeat_timestamp_id)", "mysql"
    )
    .where(sa.bindparam("digest") > _DIGEST)
    .order_by(_DIGEST.desc(), _HEARD_AT.desc())
    .limit(1)
)
_SILENT = sa.select(tables.agents.c.document).where(
    tables.agents.c.heartbeat_timestamp <= sa.bindparam("since")
)
_TYPE = tables.agents.c.agent_type
# MariaDB leaps through the index from one type to the next. The others must be shown how.
_TYPES = sa.select(_TYPE).distinct()
_LEAPS = sa.select(sa.func.min(_TYPE).label("name")).cte("types", recursive=True)
_NEXT_TYPE = sa.select(sa.func.min(_TYPE)).where(_LEAPS.c.name < _TYPE).scalar_subquery()
_TYPES_BY_LEAPS = sa.select(
    _LEAPS.union_all(sa.select(_NEXT_TYPE).where(_LEAPS.c.name.is_not(None)))
)


@dataclass(frozen=True)
class Heartbeat:
    #: The agent's document after the report.
    agent: Document
    status: Literal["new", "alive", "revived"]
    #: The agent said that it has just started.
    started: bool
    #: It is new, revived or restarted, or reports something else than before.
    is_news: bool


def _spell(agent: Document) -> str:
    return f"The {agent['agent_type']} on host {agent['host']} ({agent['id']})"


def _log(heartbeat: Heartbeat) -> None:
    if heartbeat.status == "new":
        LOG.info("%s has reported for the first time", _spell(heartbeat.agent))
    elif heartbeat.status == "revived":
        LOG.warning("%s is alive again", _spell(heartbeat.agent))
    elif heartbeat.started:
        LOG.info("%s has restarted", _spell(heartbeat.agent))


def _heard_now(seconds_ago: float = 0) -> Document:
    now = time.time() - seconds_ago
    return {"_heard_at": now, "heartbeat_timestamp": timestamp(now, _TIME_FORM)}


def _versions(value: Any) -> dict[str, str]:
    versions = parsers.json_object(_MAX_REPORT_JSON)(value)
    for name, version in versions.items():
        if not isinstance(version, str) or not re.fullmatch(r"[0-9]{1,9}\.[0-9]{1,9}", version):
            raise ValueError(f"{name!r} has no version of the form 1.0")
    return versions


def _digest(versions: Mapping[str, str]) -> Document:
    text = msgspec.json.encode(versions, order="sorted")
    return {"_versions_digest": hashlib.sha256(text).hexdigest()[:16]}


def _parse_name(state: Any) -> dict[str, str]:
    if not isinstance(state, dict):
        raise HTTPBadRequest("agent_state must be an object.")
    if missing := [name for name in _REQUIRED if name not in state]:
        raise HTTPBadRequest(f"agent_state lacks {', '.join(missing)}.")
    return {name: parse_value(name, _NAME, state[name]) for name in ("agent_type", "host")}


def _parse_report(state: dict[str, Any], stored: Document) -> Document:
    """What equals the agent's `stored` document has been checked before."""
    checks = _REQUIRED | _OPTIONAL
    # An agent may send its versions only once.
    if state.get("resource_versions") is not None:
        checks["resource_versions"] = _versions
    return {
        name: stored[name]
        if name in stored and stored[name] == state.get(name)
        else parse_value(name, parse, state.get(name))
        for name, parse in checks.items()
    }


class Agents(Resource[Write]):
    name = "agent"
    collection = "agents"
    table = tables.agents
    attributes = (
        *map(Attribute, ("id", "agent_type", "host", "binary", "topic", "availability_zone")),
        *map(Attribute, ("configurations", "created_at", "started_at", "heartbeat_timestamp")),
        Attribute("alive"),
        Attribute("resource_versions", default={}),
        Attribute("resources_synced", default=None),
        Attribute("admin_state_up", parsers.boolean),
        Attribute("description", parsers.optional(parsers.text()), default=None),
    )
    aliases = {"agent": "The agents that have reported, and whether they are alive"}

    def __init__(
        self, conf: cfg.ConfigOpts, engine: Engine, binder: Binder, services: ServiceManager
    ) -> None:
        self._conf, self._engine, self._binder, self._services = conf, engine, binder, services
        self.gathered = GatheredHeartbeats(engine)
        self._glance = engine.database.glance(_READ_AGENT)
        self.down_seconds: int = conf.agent_down_time
        # The id of each agent whose death has been logged, with its last heartbeat.
        self._logged_dead: set[tuple[str, float]] = set()

    def filters(self, context: RequestContext) -> Mapping[str, FilterClause]:
        return {"agent_type": self._type_filter}

    def _type_filter(self, values: Sequence[str]) -> sa.ColumnElement[bool]:
        """Clients ask for "DHCP Agent", which Neutron on MySQL takes for "DHCP agent"."""
        query = _TYPES if self._engine.database.engine.dialect.name == "mysql" else _TYPES_BY_LEAPS
        wanted = {str(each).lower() for each in values}
        stored = [row[0] for row in self._engine.select(query) if row[0] is not None]
        return _TYPE.in_([each for each in stored if each.lower() in wanted])

    def computed(self, document: Document) -> Mapping[str, Any]:
        return {"alive": self.is_alive(document)}

    def recompute(self, documents: Sequence[Document]) -> list[Document]:
        key = "resource_versions"
        return [each | _digest(each[key]) if each.get(key) else each for each in documents]

    def is_alive(self, agent: Document) -> bool:
        return bool(time.time() - agent["_heard_at"] <= self.down_seconds)

    def resource_versions(self) -> list[dict[str, str]]:
        """Those that agents have reported within twice `agent_down_time`, even disabled ones."""
        since = timestamp(time.time() - 2 * self.down_seconds, _TIME_FORM)

        def each_set(connection: sa.Connection) -> Iterator[str]:
            digest = "~"
            while row := connection.execute(_NEXT_VERSIONS, {"digest": digest}).first():
                digest, heard_at, document = row
                if heard_at >= since:
                    yield document

        found = self._engine.read(lambda tx: decode(each_set(tx.connection)))
        return [agent.get("resource_versions", {}) for agent in found]

    def worker(self) -> Worker:
        return PeriodicWorker(self.log_deaths, min(self.down_seconds / 4, 5))

    def dead(self) -> list[Document]:
        since = timestamp(time.time() - self.down_seconds, _TIME_FORM)
        found = self._engine.read(
            lambda tx: decode(tx.connection.scalars(_SILENT, {"since": since}))
        )
        return [each for each in found if not self.is_alive(each)]

    def log_deaths(self) -> None:
        """Log each agent that has died since the last call. A dead agent sends no message, so this
        must poll.
        """
        dead = {(each["id"], each["_heard_at"]): each for each in self.dead()}
        for key, agent in dead.items():
            if key not in self._logged_dead:
                heard = agent["heartbeat_timestamp"]
                LOG.warning("%s is dead; last heartbeat at %s UTC", _spell(agent), heard)
        self._logged_dead = set(dead)

    def create(self, write: Write, requests: Sequence[Request]) -> list[Document]:
        raise BadRequest("An agent cannot be created; it appears with its first heartbeat.")

    def report_death(self, context: RequestContext, state: Any, new_id: str | None) -> None:
        """A driver knows it before `agent_down_time` has passed."""
        report, heard = _parse_report(state, {}), _heard_now(self.down_seconds + 1)

        def work(write: Write) -> None:
            write.lock_name("new agent")
            if found := self._lock(write, report):
                write.replace(self.name, [each | heard for each in found if self.is_alive(each)])
            else:
                write.add(self.name, [self._new(new_id, heard) | report | heard])

        self._engine.write(context, work)

    def _new(self, new_id: str | None, heard: Document) -> Document:
        times = dict.fromkeys(("created_at", "started_at"), heard["heartbeat_timestamp"])
        enabled = self._conf.enable_new_agents
        return {"id": new_id or str(uuid.uuid4()), "admin_state_up": enabled, **times}

    def report_state(self, context: RequestContext, state: Any, new_id: str | None = None) -> str:
        """Store a heartbeat. Returns "new", "alive" or "revived"."""
        name = _parse_name(state)
        started = parse_value("start_flag", parsers.boolean, state.get("start_flag") or False)
        in_a_rush = not started and self.gathered.note_arrival()
        stored = next(iter(decode(self._glance(**name))), {}) if in_a_rush else {}
        report = _parse_report(state, stored)
        heartbeat = self._gather(stored, report) if stored else None
        if heartbeat is None:
            heartbeat = self._engine.write(
                context, lambda w: self._store(w, report, started, new_id)
            )
        _log(heartbeat)
        if heartbeat.is_news:
            self._binder.retry(context, tables.ports.c.host == report["host"])
        for service in self._services.drivers.values():
            service.on_heartbeat(heartbeat.agent, started)
        return heartbeat.status

    def _gather(self, old: Document, report: Document) -> Heartbeat | None:
        """Put off storing a heartbeat that tells nothing new, of an agent far from dying."""
        heard = _heard_now()
        seconds_left = old["_heard_at"] + self.down_seconds - heard["_heard_at"]
        if old | report != old or seconds_left <= 10 * GATHER_SECONDS:
            return None
        self.gathered.add(old["id"], heard)
        return Heartbeat(old | heard, "alive", started=False, is_news=False)

    def _store(
        self, write: Write, report: Document, started: bool, new_id: str | None
    ) -> Heartbeat:
        heard = _heard_now()
        shown = heard["heartbeat_timestamp"]
        if "resource_versions" in report:
            heard |= _digest(report["resource_versions"])
        if started:
            heard["started_at"] = shown
        if not (found := self._lock(write, report)):
            # There is no row to lock yet, and another server may be handling a heartbeat of the
            # same agent.
            write.lock_name("new agent")
            found = self._lock(write, report)
        if not found:
            agent = self._new(new_id, heard) | report | heard
            write.add(self.name, [agent])
            return Heartbeat(agent, "new", started, is_news=True)
        old = found[0]
        agent, alive = old | report | heard, self.is_alive(old)
        is_news = started or not alive or old | report != old
        if is_news:
            write.replace(self.name, [agent])
        else:
            write.amend(self.name, agent)
        return Heartbeat(agent, "alive" if alive else "revived", started, is_news)

    def _lock(self, write: Write, report: Document) -> list[Document]:
        key = {"host": report["host"], "agent_type": report["agent_type"]}
        return write.documents[self._engine.kinds[self.name]].lock_found(self._by_name, key)

    @functools.cached_property
    def _by_name(self) -> Query:
        rows = self._engine.kinds[self.name].rows.lockable
        return rows.where(rows.key == _ID_OF_AGENT)
