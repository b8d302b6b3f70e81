"""Keep copies of the tables that an agent follows, and repair them when an update is lost."""

import contextlib
import logging
import random
import threading
import time
import uuid
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any

from ml2core.api import ApiError, Bus, ServiceUnavailable, Subscriber, chunks

from .. import topics
from ..arguments import checked
from .copies import Copy
from .wire import NO_FEED, UNFOLLOWED, Name, Update, digest, routing_key

LOG = logging.getLogger(__name__)

#: Items by name. A table is never altered: each change brings a new object.
Table = Mapping[str, Any]
#: Called with a table, and the items that have changed; None if it was fetched again. It must not
#: block.
OnChange = Callable[[Name, Collection[str] | None], object]

# Few enough that a call ends well within its timeout on a busy server.
_TABLES_PER_CALL = 50
# An update that is late by less is waited for: servers send at the same time.
_GRACE_SECONDS = 0.5
_RETRY_SECONDS = 2.0
# Versions miss what passes the journal by, such as a call that an operator has dropped.
_TRUST_SECONDS = 6 * 3600


class Subscription:
    """One user's share of a `Follower`, such as an agent's own or an extension's."""

    def __init__(self, follower: "Follower", on_change: OnChange) -> None:
        self._follower = follower
        self.on_change = on_change
        self.names: frozenset[Name] = frozenset()

    def follow(self, names: Iterable[Name], *, fresh: bool = False) -> dict[Name, Table]:
        """These tables as they are now. It fetches new ones, and may raise `ServiceUnavailable`.

        With `fresh` it fetches them all, for a caller that has reason to doubt the copies.
        """
        wanted = set(names)
        self.names |= wanted
        return self._follower.tables(wanted, fresh)

    def lacks(self, name: Name) -> bool:
        """Whether a followed table is empty because the server has no such feed."""
        return self._follower.version(name) == NO_FEED

    def keep_only(self, names: Iterable[Name]) -> None:
        """Stop following all others."""
        if (kept := self.names.intersection(names)) != self.names:
            self.names = kept
            self._follower.drop_unused()


class Follower:
    """A `Worker`. Every `seconds` it compares a digest of its tables' versions with the server."""

    def __init__(
        self,
        bus: Bus,
        name: str,
        seconds: float,
        on_new_options: Callable[[], object] = lambda: None,
    ) -> None:
        """`name` tells it from all other followers, and outlasts a restart.

        When the server turns out to have other options than before, every table is fetched again
        and `on_new_options` is called.
        """
        self._bus, self._seconds, self._on_new_options = bus, seconds, on_new_options
        self._server_options: int | None = None
        self._id = str(uuid.uuid5(uuid.NAMESPACE_OID, name))
        self._subscriptions: list[Subscription] = []
        self._subscriber: Subscriber | None = None
        # The first guards the copies, briefly. The second is held from a fetch to its answer.
        self._lock, self._fetching = threading.RLock(), threading.Lock()
        self._copies: dict[Name, Copy] = {}
        self._told: Collection[Name] = ()
        self._spread = 0.0
        self._check_at = time.monotonic() + seconds * random.uniform(0.5, 1)
        self._trusted_until = _next_full_fetch()
        self._woken, self._stopping = threading.Event(), threading.Event()
        self._thread = threading.Thread(target=self._run, name="follower", daemon=True)

    def subscribe(self, on_change: OnChange) -> Subscription:
        self._subscriptions.append(subscription := Subscription(self, on_change))
        return subscription

    def start(self) -> None:
        self._thread.start()

    def stop(self) -> None:
        self._stopping.set()
        self._woken.set()
        with self._lock:
            if self._subscriber:
                self._subscriber.stop()

    def wait(self) -> None:
        """A check that waits for the server is abandoned."""

    def turn(self) -> float:
        """Seconds to wait before doing what all agents are about to do. It grows with the cloud."""
        return random.uniform(0, min(self._spread, self._seconds))

    def check_soon(self) -> None:
        """Updates may have been lost."""
        self._check_at = min(self._check_at, time.monotonic() + self.turn())
        self._woken.set()

    def fetch_all_soon(self) -> None:
        """Trust no copy, whatever its version."""
        self._trusted_until = self._check_at = 0
        self._woken.set()

    def tables(self, names: set[Name], fresh: bool) -> dict[Name, Table]:
        """For `Subscription`, as are `version` and `drop_unused`."""
        with self._lock:
            self._copies.update((name, Copy()) for name in names - self._copies.keys())
            copies = {name: self._copies[name] for name in names}
        if fresh or not all(copy.is_fetched for copy in copies.values()):
            self._fetch(lambda name, copy: name in names and (fresh or not copy.is_fetched))
        return {name: copy.items for name, copy in copies.items()}

    def version(self, name: Name) -> int:
        return self._copies[name].version

    def drop_unused(self) -> None:
        with self._lock:
            used = frozenset().union(*(each.names for each in self._subscriptions))
            self._copies = {name: copy for name, copy in self._copies.items() if name in used}
            if self._subscriber and not self._stopping.is_set():
                self._subscriber.set_keys(list(map(routing_key, self._copies)))

    def _listen(self) -> None:
        """Once it returns, the broker passes on every update of the tables that are followed."""
        with self._lock:
            if self._stopping.is_set():
                raise ServiceUnavailable("The agent is stopping.")
            if self._subscriber is None:
                self._subscriber = self._bus.subscribe(topics.FEEDS, self._receive, self.check_soon)
            wait = self._subscriber.set_keys(list(map(routing_key, self._copies)))
        wait()

    def _receive(self, arguments: Mapping[str, Any]) -> None:
        update: Update = checked("update", arguments, Update)
        with self._lock:
            if (copy := self._copies.get(update.name)) is None:
                return
            changed = copy.update(update)
            if copy.is_behind:
                self._woken.set()
        if changed:
            self._tell(update.name, changed)

    def _tell(self, name: Name, items: Collection[str] | None) -> None:
        for subscription in self._subscriptions:
            if name in subscription.names:
                subscription.on_change(name, items)

    def _fetch(self, is_due: Callable[[Name, Copy], bool], feed: str | None = None) -> None:
        with self._fetching:
            with self._lock:
                due = {
                    name: copy
                    for name, copy in self._copies.items()
                    if feed in (None, name[0]) and is_due(name, copy)
                }
            if due:
                # First, so that every change is in the answer or in an update.
                self._listen()
            for names in chunks(sorted(due), _TABLES_PER_CALL):
                self._fetch_some({name: due[name] for name in names})

    def _fetch_some(self, copies: Mapping[Name, Copy]) -> None:
        known = [name for name, copy in copies.items() if copy.is_fetched]
        with self._lock:
            for copy in copies.values():
                copy.begin_fetch()
        tables = self._call("fetch_feeds", names=list(copies))["tables"]
        with self._lock:
            for copy, (version, items) in zip(copies.values(), tables, strict=True):
                copy.end_fetch(version, items)
            if any(copy.is_behind for copy in copies.values()):
                self._woken.set()
        for name in known:
            self._tell(name, None)

    def _run(self) -> None:
        complaint = None
        while not self._stopping.is_set():
            self._woken.clear()
            try:
                if time.monotonic() >= self._check_at:
                    self._check_at = time.monotonic() + self._seconds * random.uniform(0.9, 1)
                    self._check()
                self._catch_up()
            except Exception as error:
                if str(error) != complaint and not self._stopping.is_set():
                    unforeseen = not isinstance(error, ApiError)
                    LOG.warning("Cannot check for lost updates: %s", error, exc_info=unforeseen)
                complaint, self._check_at = str(error), 0
                self._stopping.wait(min(_RETRY_SECONDS, self._seconds) + self.turn())
            else:
                complaint = None
                self._woken.wait(self._check_at - time.monotonic())

    def _check(self) -> None:
        """Find the copies that `_catch_up` must fetch."""
        with self._lock:
            if time.monotonic() >= self._trusted_until:
                self._trusted_until = _next_full_fetch()
                for copy in self._copies.values():
                    copy.is_doubted = copy.is_fetched
                return
            ours = {name: copy.version for name, copy in self._copies.items() if copy.is_fetched}
        if not ours:
            return
        self._listen()
        is_told = ours.keys() == set(self._told)
        if is_told and self._call("check_feeds", follower=self._id, digest=digest(ours))["same"]:
            return
        names = sorted(ours)
        versions = self._call("compare_feeds", follower=self._id, names=names)["versions"]
        self._told, theirs = names, dict(zip(names, versions, strict=True))
        with self._lock:
            for name in theirs.keys() & self._copies.keys():
                copy = self._copies[name]
                copy.latest = max(copy.latest, theirs[name])
                # The server has forgotten it, lost the feed, or been given an older database.
                copy.is_doubted |= theirs[name] < ours[name]

    def _catch_up(self) -> None:
        with self._lock:
            goals = {name: copy.latest for name, copy in self._copies.items() if copy.is_behind}
            feeds = {feed for feed, _ in self._copies}
        if goals and self._stopping.wait(_GRACE_SECONDS + self.turn()):
            return

        def is_due(name: Name, copy: Copy) -> bool:
            return copy.is_doubted or copy.version < goals.get(name, UNFOLLOWED)

        try:
            self._fetch(is_due)
        except ServiceUnavailable:
            raise
        except Exception:
            # A feed that the server cannot read must not keep the others out of date.
            for feed in feeds:
                with contextlib.suppress(Exception):
                    self._fetch(is_due, feed)
            raise

    def _call(self, method: str, **arguments: Any) -> Any:
        try:
            answer = self._bus.call(None, topics.PLUGIN, method, arguments)
        except ApiError as error:
            if error.error_type in ("NoSuchMethod", "UnsupportedVersion"):
                raise ServiceUnavailable(
                    f"The server is older than this agent, and has no {method}. Upgrade every "
                    "server before the agents. Until then the host stays as it is."
                ) from None
            raise
        self._spread = answer["spread"]
        before, self._server_options = self._server_options, answer["options"]
        if before not in (None, answer["options"]):
            LOG.info("The server's options have changed, so everything is fetched again")
            self.fetch_all_soon()
            self._on_new_options()
        return answer


def _next_full_fetch() -> float:
    return time.monotonic() + _TRUST_SECONDS * random.uniform(0.5, 1.5)
