"""Record changes inside their transaction, and keep track of the deliveries under way."""

import logging
import threading
import uuid
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import msgspec
from oslo_config import cfg

from ml2core.api import ApiError, Change, ConfigError, Recipient, chunks
from ml2core.db.database import Database, DatabaseUnavailable
from ml2core.db.locks import ORDER_KEYS
from ml2core.db.tables import journal
from ml2core.db.transaction import Transaction

from . import calls, holds, reuse
from .calls import Call
from .holds import Hold
from .order import Link, Order
from .places import Places

LOG = logging.getLogger(__name__)


class Source(Protocol):
    """What the journal needs of the plugin whose changes it carries."""

    def release(self, tx: Transaction, freed: Sequence[Mapping[str, Any]]) -> None:
        """Make what was held free for reuse."""

    def latest(self, tx: Transaction, change: Change) -> Change:
        """Lock the resource, and describe its present state as a change that follows this one."""


@dataclass(frozen=True)
class Recorded:
    """What is left to do once the transaction has committed."""

    #: The lease of the calls that the writer delivers itself, if there are any.
    token: str | None
    deferred: Collection[str]
    held: Collection[str]


class Journal:
    def __init__(self, conf: cfg.ConfigOpts, database: Database, source: Source) -> None:
        self.database = database
        self.source = source
        self.lease_seconds: float = conf.journal.lease_seconds
        self.retry_seconds: float = conf.journal.retry_seconds
        self.max_attempts: int | None = conf.journal.max_attempts
        self.recipients: dict[str, Recipient] = {}
        #: What each kind of resource is called in the names of hooks.
        self.object_types: Mapping[str, str] = {}
        #: Which kinds refer to which.
        self.links: Collection[Link] = ()
        self._orders: dict[frozenset[str], Order] = {}
        self.places = Places()
        #: Told the recipient, the hook, its seconds and whether it failed, after each call.
        self.observers: list[Callable[[str, str, float, bool], None]] = []
        #: Set by the background sweep. Called when a recipient has calls due in so many seconds.
        self.notify: Callable[[str, float], None] = lambda recipient, seconds: None
        #: The `upkeep` of each delivery that is running in this process.
        self.running: set[Callable[[], None]] = set()
        self.running_lock = threading.Lock()

    def add_recipient(self, recipient: Recipient) -> None:
        """Recipients are served in the order in which they were added, before the server starts."""
        if recipient.name in self.recipients:
            raise ConfigError(f"two recipients of the journal are called {recipient.name!r}")
        self.recipients[recipient.name] = recipient

    @property
    def holding(self) -> list[str]:
        """The recipients whose calls keep freed ids from being reused. One no longer configured
        holds none.
        """
        return [name for name, recipient in self.recipients.items() if not recipient.deferred]

    def order_of(self, name: str) -> Order:
        kinds = frozenset(self.recipients[name].ordered_kinds)
        if kinds not in self._orders:
            self._orders[kinds] = Order(self.links, [self.object_types.get(k, k) for k in kinds])
        return self._orders[kinds]

    def leased(self, tx: Transaction, token: str) -> list[Call]:
        """A delivery's calls in order, each with what it must wait for."""
        found, completed = calls.leased(tx.connection, token), []
        for name in {call.driver for call in found}:
            own = [call for call in found if call.driver == name]
            own = self.order_of(name).complete(tx.connection, token, own)
            if self.recipients[name].deferred and self.recipients[name].ordered_kinds:
                own = reuse.complete(tx.connection, token, own)
            completed += own
        return sorted(completed, key=lambda call: call.id)

    def record(
        self, tx: Transaction, changes: Sequence[Change], freed: Sequence[Hold] = ()
    ) -> Recorded:
        """The last step of a write. Its locks make the order of the ids that of the commits."""
        token = uuid.uuid4().hex
        if freed and not self.holding:
            self.source.release(tx, [hold.freed for hold in freed])
        scopes = dict.fromkeys(hold.scope for hold in freed)
        rows = self._insert(tx, changes, self.recipients.values(), token, scopes)
        held: set[str] = set()
        if freed and self.holding:
            holds.insert(tx.connection, freed)
            held = {hold.scope for hold in freed}
        return Recorded(
            token=token if any(row["lease"] for row in rows) else None,
            deferred={row["driver"] for row in rows if not row["lease"]},
            held=held,
        )

    def queue(self, tx: Transaction, name: str, changes: Sequence[Change]) -> int:
        """Queue these changes for one recipient, to be delivered in the background. Returns how
        many it wanted.
        """
        if rows := self._insert(tx, changes, [self.recipients[name]], None):
            tx.after_commit.append(lambda: self.notify(name, 0))
        return len(rows)

    def cancel_creates(self, tx: Transaction, ids: Collection[str], token: str | None) -> None:
        """Forget the pending creates of these resources, and the calls queued behind them."""
        row = journal.c
        idle = row.lease.is_(None) | (row.lease == token)
        for some in chunks(ids):
            creates = journal.select().with_only_columns(row.driver).distinct()
            creates = creates.where(row.resource_id.in_(some), row.operation == "create", idle)
            if drivers := tx.connection.scalars(creates).all():
                about = row.resource_id.in_(some) | row.network_id.in_(some)
                tx.connection.execute(journal.delete().where(about, row.driver.in_(drivers), idle))

    def release_holds(self, tx: Transaction, scopes: Collection[str]) -> None:
        if freed := holds.take_ready(tx.connection, self.holding, scopes):
            self.source.release(tx, freed)

    def try_to_release(self, scopes: Collection[str]) -> None:
        """The same in a transaction of its own. What fails stays held, for the sweep to repeat."""
        try:
            self.database.write(lambda tx: self.release_holds(tx, scopes))
        except ApiError as error:
            if len(scopes) == 1 or isinstance(error, DatabaseUnavailable):
                LOG.warning("what %s released is not free yet: %s", min(scopes), error)
                return
            # One segment that its type driver cannot release must not keep the others held.
            for scope in scopes:
                self.try_to_release([scope])

    def _insert(
        self,
        tx: Transaction,
        changes: Sequence[Change],
        recipients: Collection[Recipient],
        token: str | None,
        freed_scopes: Collection[str] = (),
    ) -> list[dict[str, Any]]:
        rows, locks = [], set()
        for change in changes:
            snapshot = None
            for recipient in recipients:
                if not recipient.wants(change):
                    continue
                snapshot = snapshot or msgspec.json.encode(change).decode()
                key = recipient.order_key(change)
                row = calls.new_row(recipient.name, change, snapshot, key)
                row["resource_type"] = self.object_types.get(change.kind, change.kind)
                row["lease"] = None if recipient.deferred else token
                if freed_scopes and not (row["network_id"] or recipient.deferred):
                    row["network_id"] = holds.scope_of(change, freed_scopes)
                rows.append(row)
                # A write already holds its network. Other keys share 4,096 locks.
                if key is not None and key != change.network_id:
                    locks.add(f"order/{row['order_key'][:3]}")
        if rows:
            tx.locks.take_names(ORDER_KEYS, locks)
            calls.insert(tx.connection, rows, self.lease_seconds)
        return rows
