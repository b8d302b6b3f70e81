"""Deliver the calls of one lease. Requests and the background sweep both use this."""

import logging
import threading
import time
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any

from ml2core import logs
from ml2core.api import ApiError, BadChange, PermanentFailure
from ml2core.db.database import DatabaseUnavailable
from ml2core.db.transaction import Transaction

from . import calls
from .calls import Call
from .journal import Journal, Recorded
from .places import HUNG_SECONDS

LOG = logging.getLogger(__name__)

_MAX_RETRY_SECONDS = 60.0
# A hook that takes longer than this no longer keeps other calls waiting.
_SLOW_SECONDS = 0.25

#: Called when a create fails while the client waits. Returns False if the create is kept.
Undo = Callable[[Call, BaseException], bool]


@dataclass(frozen=True)
class _Outcome:
    """Of a call that is not done: it failed, must wait for another, or was never started."""

    call: Call
    retry_in: float | None = None
    after: int | None = None
    error: str | None = None

    def row(self) -> dict[str, Any]:
        return {
            "call": self.call.id,
            "seconds": self.retry_in,
            "after": self.after,
            "failures": self.call.attempts + (self.error is not None),
            "error": self.error,
        }


def deliver(journal: Journal, recorded: Recorded, request_id: str, undo: Undo | None) -> None:
    """What a writer does straight after its commit."""
    for name in recorded.deferred:
        journal.notify(name, 0)
    if recorded.token is not None:
        Delivery(journal, recorded.token, request_id, undo, recorded.held).run()
    elif recorded.held:
        journal.try_to_release(recorded.held)


class Delivery:
    """With a `request_id`, it also delivers the later calls that its own hooks cause."""

    def __init__(
        self,
        journal: Journal,
        token: str,
        request_id: str | None = None,
        undo: Undo | None = None,
        held: Collection[str] = (),
    ) -> None:
        self._journal = journal
        self._token = token
        self._request_id = request_id
        self._undo = undo
        self._held = held
        self.succeeded = self.failed = 0
        self._started_at = self._renewed_at = self._hook_started_at = time.monotonic()
        # The sweep's thread calls `upkeep` while a hook runs; the lock guards what follows.
        self._lock = threading.RLock()
        self._unstarted: dict[int, Call] = {}
        self._done: list[Call] = []
        self._unstruck: set[tuple[str, str]] = set()
        self._not_done: list[_Outcome] = []
        self._held_up: dict[tuple[object, ...], int] = {}
        self._left: list[Call] = []
        self._reload = self._singly = False
        self._calling: str | None = None

    @property
    def stalled(self) -> bool:
        return time.monotonic() - self._hook_started_at > _SLOW_SECONDS

    def run(self) -> None:
        journal = self._journal
        with journal.running_lock:
            journal.running.add(self.upkeep)
        try:
            while True:
                with self._lock:
                    leased = journal.database.read(lambda tx: journal.leased(tx, self._token))
                    self._unstarted = {call.id: call for call in leased}
                    self._reload, self._held_up, self._left = False, {}, []
                while batch := self._next_batch():
                    self._offer(batch)
                self._settle()
                if not self._reload:
                    return
        except DatabaseUnavailable as error:
            LOG.warning("calls stay in the journal until their lease ends, since %s", error)
        finally:
            with journal.running_lock:
                journal.running.discard(self.upkeep)

    def upkeep(self) -> None:
        """Keep the lease alive, and release the calls that a slow hook would delay."""
        if not self._lock.acquire(blocking=False):
            return
        try:
            self._renew(after=self._journal.lease_seconds / 3)
            if self.stalled and self._request_id is None:
                self.hand_back()
            elif self._calling and time.monotonic() - self._hook_started_at > HUNG_SECONDS:
                self.hand_back(keep=self._calling)
            if time.monotonic() - self._started_at > _SLOW_SECONDS:
                self._settle()
        finally:
            self._lock.release()

    def hand_back(self, keep: str | None = None) -> None:
        """Leave the calls that have not started to another delivery, but for one driver's."""
        with self._lock:
            self._hand_back([call for call in self._unstarted.values() if call.driver != keep])

    def _hand_back(self, unwanted: Sequence[Call]) -> None:
        for call in unwanted:
            self._unstarted.pop(call.id, None)
            self._not_done.append(_Outcome(call, retry_in=0))

    def _renew(self, after: float) -> None:
        now, journal = time.monotonic(), self._journal
        if now - self._renewed_at > after:
            journal.database.write(
                lambda tx: calls.renew(tx.connection, self._token, journal.lease_seconds)
            )
            if now - self._renewed_at > journal.lease_seconds:
                # The lease had run out, so some of the calls may be another worker's by now.
                self._unstarted, self._reload = {}, True
            self._renewed_at = now

    def _next_batch(self) -> list[Call]:
        batch: list[Call] = []
        with self._lock:
            self._renew(after=self._journal.lease_seconds / 2)
            while self._unstarted:
                call = next(iter(self._unstarted.values()))
                if batch and (
                    self._singly
                    or call.driver != batch[0].driver
                    or len(batch) == self._journal.recipients[call.driver].batch_size
                ):
                    break
                if (call.driver, call.resource_id) in self._unstruck:
                    if batch:
                        break
                    # Or a crash would repeat the older revision after the driver saw this one.
                    self._settle()
                    continue
                del self._unstarted[call.id]
                ours = [self._held_up.get(mark, 0) for mark in call.awaited_marks()]
                if self._left:
                    ours.append(self._journal.order_of(call.driver).among_own(call, self._left))
                if blocker := max(call.blocker or 0, *ours):
                    self._leave(_Outcome(call, after=blocker))
                else:
                    batch.append(call)
        return batch

    def _leave(self, outcome: _Outcome) -> None:
        self._not_done.append(outcome)
        self._left.append(outcome.call)
        self._held_up.update(dict.fromkeys(outcome.call.marks(), outcome.call.id))

    def _offer(self, batch: Sequence[Call]) -> None:
        """A request leaves a hung driver's calls to the sweep, whose own threads are few."""
        if self._request_id is None:
            self._call(batch)
            return
        first = batch[0]
        with self._journal.places.take(first.driver) as has_place:
            if has_place:
                self._call(batch)
                return
        LOG.warning(
            "driver %s hangs, so its %s for %s waits in the journal",
            *(first.driver, first.hook, first.resource_id),
        )
        with self._lock:
            rest = [call for call in self._unstarted.values() if call.driver == first.driver]
            self._hand_back([*batch, *rest])

    def _call(self, batch: Sequence[Call]) -> None:
        first, error = batch[0], None
        with logs.serving(first.request_id):
            self._hook_started_at = time.monotonic()
            self._calling = first.driver
            try:
                self._journal.recipients[first.driver].deliver([call.change() for call in batch])
            except (Exception, SystemExit) as raised:
                error = raised
            self._calling = None
            if isinstance(error, BadChange | PermanentFailure) and len(batch) > 1:
                # Read again: `_held_up` has later calls by now, which these must not wait for.
                with self._lock:
                    self._unstarted, self._reload, self._singly = {}, True, True
                return
            seconds = time.monotonic() - self._hook_started_at
            for observe in self._journal.observers:
                observe(first.driver, first.hook, seconds, error is not None)
            if error is None:
                self.succeeded += len(batch)
                with self._lock:
                    self._done += batch
                    self._unstruck.update((call.driver, call.resource_id) for call in batch)
            else:
                self.failed += len(batch)
                self._fail(batch, error)

    def _fail(self, batch: Sequence[Call], error: BaseException) -> None:
        first = batch[0]
        # Through a long outage, only every doubling of the attempts is worth a line.
        if first.attempts & (first.attempts + 1) == 0:
            LOG.warning(
                "driver %s failed in %s for %s (attempt %d): %r",
                *(first.driver, first.hook, first.resource_id, first.attempts + 1, error),
                exc_info=error if first.attempts == 0 else None,
            )
        if self._undo is not None and first.operation == "create":
            # The deletes must not queue behind the creates that did succeed.
            self._settle()
            if self._undo(first, error):
                with self._lock:
                    self._undo, self._unstarted, self._reload = None, {}, True
                return
        with self._lock:
            for call in batch:
                self._leave(_Outcome(call, self._retry_in(call, error), error=_describe(error)))

    def _retry_in(self, call: Call, error: BaseException) -> float | None:
        journal = self._journal
        if isinstance(error, PermanentFailure) or call.attempts + 1 >= (
            journal.max_attempts or float("inf")
        ):
            LOG.error(
                "parked call %d, %s of driver %s for %s: %s. See `ml2 journal list`.",
                *(call.id, call.hook, call.driver, call.resource_id, _describe(error)),
            )
            return None
        longest = max(_MAX_RETRY_SECONDS, journal.retry_seconds)
        return min(journal.retry_seconds * 2.0 ** min(call.attempts, 30), longest)

    def _settle(self) -> None:
        """Write down the outcomes so far, in one transaction."""
        journal = self._journal
        with self._lock:
            done, not_done = self._done, self._not_done
            if not done and not not_done:
                return
            woken = self._commit_outcomes()
            self._done, self._not_done, self._unstruck = [], [], set()
            # A blocker that was removed just before that commit could not see its follower.
            blockers = {outcome.after for outcome in not_done if outcome.after}
            if gone := blockers and journal.database.read(
                lambda tx: calls.vanished_blockers(tx.connection, blockers)
            ):
                woken += journal.database.write(lambda tx: self._wake(tx, gone))
            self._reload |= bool(woken) and self._request_id is not None
        if woken:
            for name in {call.driver for call in done} | {o.call.driver for o in not_done}:
                journal.notify(name, 0)
        for outcome in not_done:
            if outcome.retry_in is not None:
                journal.notify(outcome.call.driver, outcome.retry_in)

    def _commit_outcomes(self) -> int:
        journal = self._journal
        freeing = (c for c in self._done if c.operation != "create" and c.driver in journal.holding)
        scopes = {scope for c in freeing for scope in (c.resource_id, c.network_id) if scope}

        def work(tx: Transaction) -> int:
            woken = self._write_outcomes(tx)
            journal.release_holds(tx, {*scopes, *self._held})
            return woken

        try:
            # Removing a delivered call is not flushed to disk: if that is lost, the call is only
            # repeated.
            return journal.database.write(work, durable=self._request_id is None)
        except DatabaseUnavailable:
            raise
        except ApiError:
            # A type driver failed to release a segment. The sweep tries that again.
            return journal.database.write(self._write_outcomes)

    def _write_outcomes(self, tx: Transaction) -> int:
        connection, journal = tx.connection, self._journal
        done, not_done = self._done, self._not_done
        lost = []
        rows = [outcome.row() for outcome in not_done]
        if rows and calls.release(connection, self._token, rows) < len(rows):
            lost += [outcome.call for outcome in not_done if outcome.error is not None]
        ids = [call.id for call in done]
        if calls.remove_delivered(connection, self._token, ids) < len(ids):
            lost += done
        for call in {(call.driver, call.resource_id): call for call in lost}.values():
            # Another worker took the call over, so this late one may have undone later calls.
            LOG.warning(
                "lost the lease of %s for %s; queueing it again", call.hook, call.resource_id
            )
            journal.queue(tx, call.driver, [journal.source.latest(tx, call.change())])
            self._unstarted, self._reload = {}, True
        return self._wake(tx, ids)

    def _wake(self, tx: Transaction, delivered: Collection[int]) -> int:
        lease = self._journal.lease_seconds
        return calls.wake(tx.connection, delivered, self._request_id, self._token, lease)


def _describe(error: BaseException) -> str:
    """The error as text that every database can store."""
    text = f"{type(error).__name__}: {error}"[:1000]
    return text.replace("\0", "\\0").encode(errors="backslashreplace").decode()
