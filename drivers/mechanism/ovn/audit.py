"""Find drift without being asked."""

import logging
import threading
import time
from collections.abc import Callable

from ml2core.api import ApiError

LOG = logging.getLogger(__name__)

#: Comparisons get at most one part in this many of a processor, beyond a little for each.
_SHARE, _FREE_SECONDS = 100, 0.1
_RETRY_SECONDS = 5


class Audit:
    """`compare` repairs every row. `glance` is cheap, and notices only a database that was
    wiped.
    """

    def __init__(
        self, interval: float, compare: Callable[[], object], glance: Callable[[], object]
    ) -> None:
        self._interval, self._compare, self._glance = interval, compare, glance
        self._is_wanted = threading.Event()
        self._look_at = self._compare_at = self._retry_at = 0.0

    def request(self) -> None:
        """Compare soon, whatever the interval."""
        self._is_wanted.set()

    def run_if_due(self) -> None:
        now = time.monotonic()
        if now < self._retry_at:
            return
        if not self._is_wanted.is_set() and not (self._interval and now > self._look_at):
            return
        try:
            if self._is_wanted.is_set() or now > self._compare_at:
                self._timed_comparison()
            else:
                self._glance()
        except Exception as error:
            self._is_wanted.set()
            self._retry_at = time.monotonic() + (self._interval or _RETRY_SECONDS)
            trace = not isinstance(error, ApiError)
            LOG.warning("OVN cannot be compared with the database: %s", error, exc_info=trace)
        self._look_at = time.monotonic() + self._interval

    def _timed_comparison(self) -> None:
        self._is_wanted.clear()
        started = time.thread_time()
        self._compare()
        spent = time.thread_time() - started
        self._compare_at = time.monotonic() + (spent - _FREE_SECONDS) * _SHARE
