"""Run one request in the middle of another's hook, so that a race shows every time.

The first request stops just before one of its hook's calls to the backend. The second then runs in
another thread, to its end or until it waits for the first.
"""

import contextlib
import os
import threading
import time
from collections.abc import Iterator
from concurrent.futures import Future, wait

from ml2core.api import ResourceDict

from .places import Places
from .stage import Request, Stage

# A hook that takes this long is probably waiting for a lock that the first request holds.
_HOOK_SECONDS = 0.04
_REQUEST_SECONDS = 2


class Overlap:
    def __init__(self, stage: Stage, number: int, first: Request, second: Request) -> None:
        self._spy, self._first = stage.spy, first
        self._places = Places(stage.bench, number, self._let_second_run)
        # A daemon, so that a driver's deadlock does not keep the process alive.
        self._thread = threading.Thread(target=self._run_second, args=[second], daemon=True)
        self._second: Future[ResourceDict | None] = Future()
        self._in_hook_since: float | None = None

    @property
    def has_stopped(self) -> bool:
        """False if the first request had fewer places to stop at."""
        return self._places.was_reached

    def run(self) -> list[ResourceDict | None]:
        self._spy.around = self._around_hook
        result = self._first()
        if not self.has_stopped:
            self._thread.start()
        self._thread.join()
        self._spy.around = contextlib.nullcontext
        return [result, self._second.result()]

    def _run_second(self, request: Request) -> None:
        try:
            self._second.set_result(request())
        except BaseException as error:
            self._second.set_exception(error)

    @contextlib.contextmanager
    def _around_hook(self) -> Iterator[None]:
        if threading.current_thread() is not self._thread:
            with self._places.watching():
                yield
            return
        self._in_hook_since = time.monotonic()
        try:
            yield
        finally:
            self._in_hook_since = None

    def _let_second_run(self) -> None:
        self._thread.start()
        # On a busy machine, a hook that is only waiting for a core must not count as blocked.
        slowness = 1 + os.getloadavg()[0] / (os.cpu_count() or 1)
        deadline = time.monotonic() + _REQUEST_SECONDS * slowness
        while not wait([self._second], 0.005).done and time.monotonic() < deadline:
            since = self._in_hook_since
            if since and time.monotonic() - since > _HOOK_SECONDS * slowness:
                return
