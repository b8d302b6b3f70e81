"""Send each change of a feed's table to the agents that follow it, and answer their calls."""

import re
import time
import uuid
import zlib
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Annotated, Any

import msgspec
import sqlalchemy as sa
from oslo_config import cfg

from ml2core.api import (
    BadChange,
    Bus,
    Change,
    ConfigError,
    Feed,
    InvalidInput,
    Recipient,
    RequestContext,
    ServiceUnavailable,
)
from ml2core.db import tables
from ml2core.db.transaction import Transaction
from ml2core.engine.engine import Engine

from .. import topics
from ..arguments import checked
from ..feeds import wire
from ..feeds.wire import Name, Update
from ..sizes import MESSAGE_BYTES, size_of
from .versions import Versions

# The kind of a change that holds what was given to `touch`.
_TOUCHED = "feed"
_NAMES = Annotated[list[Name], msgspec.Meta(max_length=100_000)]
_FEED_NAME = re.compile(r"[\w.-]{1,64}", re.ASCII)
_LONGEST_KEY = 255
# After an outage, agents come back to the server at this rate.
_AGENTS_PER_SECOND = 200
_RECOUNT_SECONDS = 60


class Feeds(Recipient):
    name = "agent-feeds"
    batch_size = 100

    def __init__(self, engine: Engine, bus: Bus, conf: cfg.ConfigOpts) -> None:
        self._engine, self._bus, self._options = engine, bus, _options_digest(conf)
        self._feeds: dict[str, Feed] = {}
        self.versions = Versions(engine.database)
        self.methods = (self.fetch_feeds, self.check_feeds, self.compare_feeds)
        self._agents, self._recount_at = 0, 0.0

    def add(self, feed: Feed) -> None:
        if feed.name in self._feeds or not _FEED_NAME.fullmatch(feed.name):
            raise ConfigError(f"a feed needs a short, plain name of its own, not {feed.name!r}")
        self._feeds[feed.name] = feed

    def touch(self, feed: str, items: Iterable[tuple[str, str]]) -> None:
        if feed not in self._feeds:
            raise InvalidInput(f"There is no feed {feed!r}, only {', '.join(sorted(self._feeds))}.")
        context = RequestContext()
        facts = {"id": str(uuid.uuid4()), "feed": feed, "items": list(items)}
        change = Change(kind=_TOUCHED, operation="update", current=facts, request=context.to_dict())
        if facts["items"]:
            self._engine.write(context, lambda write: write.announce(change))

    def wants(self, change: Change) -> bool:
        return self._bus.is_heard(topics.FEEDS) and (
            change.kind == _TOUCHED or any(feed.wants(change) for feed in self._feeds.values())
        )

    def deliver(self, changes: Sequence[Change]) -> None:
        try:
            touched = self._touched(changes)
            followed = {name: touched[name] for name in self.versions.of(touched)}
            write = self._engine.database.write
            updates = write(lambda tx: self._updates(tx, followed)) if followed else []
            messages = [(wire.routing_key(u.name), msgspec.to_builtins(u)) for u in updates]
        except ServiceUnavailable:
            raise
        except Exception as error:
            # One feed's fault must not hold up the changes that do not concern it.
            raise BadChange(f"a feed has failed: {error!r}") from error
        for key, arguments in messages:
            if size_of(arguments) > MESSAGE_BYTES:
                arguments["items"] = None
            self._bus.cast(changes[-1].context, topics.FEEDS, "update", arguments, host=key)

    def _touched(self, changes: Sequence[Change]) -> dict[Name, set[str]]:
        touched: dict[Name, set[str]] = defaultdict(set)
        for change in changes:
            for name, feed in self._feeds.items():
                is_named = change.kind == _TOUCHED and change.current["feed"] == name
                for key, item in change.current["items"] if is_named else feed.touched(change):
                    touched[name, key].add(item)
        return {name: items for name, items in touched.items() if self._exists(name)}

    def _updates(self, tx: Transaction, touched: Mapping[Name, Collection[str]]) -> list[Update]:
        """Items are read under their table's lock, so a later version never has older values."""
        updates = []
        for name, (after, version) in self.versions.advance(tx, touched).items():
            feed, key = name
            found = self._feeds[feed].read(key, touched[name])
            updates.append(Update(name, after, version, {i: found.get(i) for i in touched[name]}))
        return updates

    def fetch_feeds(self, context: RequestContext, names: Any, **_: Any) -> dict[str, Any]:
        """Each table's version and items. The version is read first, so no update is skipped."""
        asked: list[Name] = checked("names", names, _NAMES)
        versions = self.versions.for_fetch(set(filter(self._exists, asked)))
        found = [
            (versions[feed, key], dict(self._feeds[feed].read(key, None)))
            if (feed, key) in versions
            else (wire.NO_FEED, {})
            for feed, key in asked
        ]
        return {"tables": found} | self._in_every_answer()

    def check_feeds(
        self, context: RequestContext, follower: Any, digest: Any, **_: Any
    ) -> dict[str, Any]:
        """Whether this is the digest of the tables that the follower last named."""
        versions = self._versions_of(self.versions.followed_by(_follower(follower)))
        return {"same": wire.digest(versions) == digest} | self._in_every_answer()

    def compare_feeds(
        self, context: RequestContext, follower: Any, names: Any, **_: Any
    ) -> dict[str, Any]:
        asked: list[Name] = checked("names", names, _NAMES)
        self.versions.note_follower(_follower(follower), asked)
        versions = self._versions_of(asked)
        return {"versions": [versions[name] for name in asked]} | self._in_every_answer()

    def _versions_of(self, names: Collection[Name]) -> dict[Name, int]:
        known = self.versions.of(filter(self._exists, names))
        return {
            name: known.get(name, wire.UNFOLLOWED if self._exists(name) else wire.NO_FEED)
            for name in names
        }

    def _exists(self, name: Name) -> bool:
        feed, key = name
        return feed in self._feeds and len(key) <= _LONGEST_KEY and key.isprintable()

    def _in_every_answer(self) -> dict[str, Any]:
        if time.monotonic() >= self._recount_at:
            [(self._agents,)] = self._engine.select(sa.select(sa.func.count(tables.agents.c.id)))
            self._recount_at = time.monotonic() + _RECOUNT_SECONDS
        return {"spread": self._agents / _AGENTS_PER_SECOND, "options": self._options}


def _options_digest(conf: cfg.ConfigOpts) -> int:
    """Of the options that shape what agents are told. A change of those raises no version."""
    plugins = conf.service_plugins, conf.ml2.mechanism_drivers, conf.ml2.extension_drivers
    others = conf.dns_domain, conf.securitygroup.enable_security_group
    return zlib.crc32(msgspec.json.encode([plugins, others]))


def _follower(value: object) -> str:
    return str(checked("follower", value, uuid.UUID))
