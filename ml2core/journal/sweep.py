"""Background delivery: deferred calls, retries, and the calls of workers that died."""

import contextlib
import functools
import logging
import threading
import time
import uuid
from collections.abc import Callable, Collection

import sqlalchemy as sa

from ml2core.api import PeriodicWorker
from ml2core.db.database import DatabaseUnavailable

from . import calls, holds
from .delivery import Delivery
from .journal import Journal

LOG = logging.getLogger(__name__)

_POLL_SECONDS = 1.0
_IDLE_SECONDS = 3600.0
# A batch costs far less than its calls would alone, and delivering takes the interpreter from the
# requests. So a lane waits until no request is writing, up to a time limit.
_QUIET_SECONDS = 0.02
_PATIENCE_SECONDS = 0.2
# A steady trickle goes in batches this far apart.
_REST_SECONDS = 0.1
_BATCH = 100
_MAX_THREADS = 8
_STOP_SECONDS = 10


class Sweep:
    """Every worker runs one. Each recipient has its own threads, so none holds up another."""

    def __init__(self, journal: Journal, only: Collection[str] = ()) -> None:
        self._journal = journal
        self._only = only
        self._written_at = 0.0
        self._workers = [
            PeriodicWorker(self._keep_up, min(0.2, journal.lease_seconds / 6)),
            PeriodicWorker(self._poll, _POLL_SECONDS),
            PeriodicWorker(self.repair, 2 * _POLL_SECONDS),
        ]

    @functools.cached_property
    def _lanes(self) -> dict[str, "_Lane"]:
        names = self._only or self._journal.recipients
        return {name: _Lane(self._journal, name, lambda: self._written_at) for name in names}

    @functools.cached_property
    def _any_due(self) -> sa.Executable:
        return calls.any_due(list(self._lanes))

    def start(self) -> None:
        self._journal.notify = self._expect
        for lane in self._lanes.values():
            lane.add_thread()
        for worker in self._workers:
            worker.start()

    def stop(self) -> None:
        for lane in self._lanes.values():
            lane.stop()

    def wait(self) -> None:
        """Returns once the hooks that are running have ended, and their calls are removed from the
        journal.

        A hook that hangs is left behind. Its call is made again when its lease ends.
        """
        deadline = time.monotonic() + _STOP_SECONDS
        for lane in self._lanes.values():
            lane.wait(deadline)
        for worker in self._workers:
            worker.stop()
            worker.wait()

    def drain(self) -> int:
        """Deliver, in this thread, until no call that is due succeeds. Returns how many did."""
        total = 0
        while True:
            self.repair()
            deliveries = [lane.deliver_batch() for lane in self._lanes.values()]
            if not any(d and (d.succeeded or not d.failed) for d in deliveries):
                return total
            total += sum(delivery.succeeded for delivery in deliveries if delivery)

    def repair(self) -> None:
        """Wake calls and release holds that a crash, a drop or a removed driver left waiting."""
        journal, database = self._journal, self._journal.database
        if gone := database.read(lambda tx: calls.vanished_blockers(tx.connection)):
            database.write(lambda tx: calls.wake(tx.connection, gone))
        if ready := database.read(lambda tx: holds.ready_scopes(tx.connection, journal.holding)):
            journal.try_to_release(ready)

    def _poll(self) -> None:
        """Find the calls that this process was not told of, with one statement for all lanes."""
        with contextlib.suppress(DatabaseUnavailable):
            row = self._journal.database.read(lambda tx: tx.connection.execute(self._any_due).one())
            for lane, is_due in zip(self._lanes.values(), row, strict=True):
                if is_due:
                    lane.expect(0)
            for name in self._lanes:
                self._journal.recipients[name].keep_current()

    def _expect(self, name: str, seconds: float) -> None:
        if not seconds:
            self._written_at = time.monotonic()
        if lane := self._lanes.get(name):
            lane.expect(seconds)

    def _keep_up(self) -> None:
        with self._journal.running_lock:
            running = list(self._journal.running)
        for upkeep in running:
            upkeep()
        for lane in self._lanes.values():
            if lane.stalled:
                lane.add_thread()


class _Lane:
    """One thread for a recipient, and more while all of them are stuck in slow hooks."""

    def __init__(self, journal: Journal, name: str, written_at: Callable[[], float]) -> None:
        self._journal = journal
        self._name = name
        self._written_at = written_at
        self._changed = threading.Condition()
        self._threads: dict[threading.Thread, Delivery | None] = {}
        self._look_at = self._rest_until = 0.0
        self._stopping = threading.Event()

    @property
    def stalled(self) -> bool:
        with self._changed:
            return all(delivery and delivery.stalled for delivery in self._threads.values())

    def expect(self, seconds: float) -> None:
        with self._changed:
            look_at = time.monotonic() + seconds
            if look_at < self._look_at:
                self._look_at = look_at
                self._changed.notify()

    def add_thread(self) -> None:
        with self._changed:
            if len(self._threads) < _MAX_THREADS and not self._stopping.is_set():
                thread = threading.Thread(target=self._run, name=self._name, daemon=True)
                self._threads[thread] = None
                thread.start()

    def stop(self) -> None:
        with self._changed:
            self._stopping.set()
            self._changed.notify_all()
            deliveries = [delivery for delivery in self._threads.values() if delivery]
        for delivery in deliveries:
            delivery.hand_back()

    def wait(self, deadline: float) -> None:
        with self._changed:
            threads = list(self._threads)
        for thread in threads:
            thread.join(max(0, deadline - time.monotonic()))
        if any(thread.is_alive() for thread in threads):
            LOG.warning(
                "stopping while calls to %s are hanging; they stay in the journal", self._name
            )

    def deliver_batch(self) -> Delivery | None:
        journal, token = self._journal, uuid.uuid4().hex
        ids = journal.database.read(lambda tx: calls.find_due(tx.connection, self._name, _BATCH))
        if not ids:
            return None
        self._rest_until = 0 if len(ids) == _BATCH else time.monotonic() + _REST_SECONDS
        delivery = Delivery(journal, token)
        if journal.database.write(
            lambda tx: calls.take(tx.connection, ids, token, journal.lease_seconds)
        ):
            self._show(delivery)
            try:
                delivery.run()
            finally:
                self._show(None)
        if len(ids) == _BATCH:
            self.expect(-_PATIENCE_SECONDS)
        return delivery

    def _show(self, delivery: Delivery | None) -> None:
        with self._changed:
            if threading.current_thread() in self._threads:
                self._threads[threading.current_thread()] = delivery

    def _run(self) -> None:
        while self._await_turn():
            started = time.monotonic()
            try:
                delivery = self.deliver_batch()
            except DatabaseUnavailable as error:
                LOG.debug("no delivery to %s, since %s", self._name, error)
                continue
            except BaseException:
                # Whatever a hook raises, this thread must go on: no other would take its place.
                LOG.exception("delivery to %s failed, and will be repeated", self._name)
                continue
            if delivery and delivery.failed and not delivery.succeeded:
                # A backend that is down gets a tenth of the time, however many calls are pending.
                self._stopping.wait(min(9 * (time.monotonic() - started), _POLL_SECONDS))

    def _await_turn(self) -> bool:
        """False ends the thread: the lane is stopping, or another thread is free to do the work."""
        me = threading.current_thread()
        with self._changed:
            spare = any(d is None and thread is not me for thread, d in self._threads.items())
            while not spare and not self._stopping.is_set():
                now = time.monotonic()
                quiet = min(self._written_at() + _QUIET_SECONDS, self._look_at + _PATIENCE_SECONDS)
                if now >= (turn := max(self._look_at, self._rest_until, quiet)):
                    self._look_at = now + _IDLE_SECONDS
                    return True
                self._changed.wait(turn - now)
            del self._threads[me]
            return False
