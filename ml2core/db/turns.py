"""Let a few of a worker's writes run at once, and queue the rest."""

import contextlib
import threading
import time
from collections.abc import Iterator

from oslo_config import cfg


def writers_allowed(conf: cfg.ConfigOpts) -> int:
    """A third of the pool, so that writes that hang or wait for locks leave the rest to reads."""
    size, overflow = conf.database.max_pool_size, conf.database.max_overflow
    is_unlimited = size == 0 or overflow == -1
    return 20 if is_unlimited else max(1, int(size + overflow) // 3)


class Turns:
    """A long queue is waited out, however long that takes. One that stands still is not."""

    def __init__(self, at_once: int, patience: float) -> None:
        self._free = threading.Semaphore(at_once)
        self._patience = patience
        self._moved_at = 0.0

    @contextlib.contextmanager
    def take(self) -> Iterator[bool]:
        """Whether the turn has come."""
        since = time.monotonic()
        while not self._free.acquire(timeout=since + self._patience - time.monotonic()):
            if self._moved_at <= since:
                yield False
                return
            since = self._moved_at
        began = time.monotonic()
        try:
            yield True
        finally:
            # A turn that itself timed out on a lock is no progress.
            if (now := time.monotonic()) - began < self._patience:
                self._moved_at = now
            self._free.release()
