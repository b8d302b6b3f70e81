"""Background work that the server runs for a driver."""

import logging
import threading
from collections.abc import Callable
from typing import Protocol

from .errors import ApiError

LOG = logging.getLogger(__name__)


class Worker(Protocol):
    """A background task that the server starts and stops."""

    def start(self) -> None:
        """Begin the work, and return."""

    def stop(self) -> None:
        """Ask the work to end."""

    def wait(self) -> None:
        """Return once it has ended."""


class ThreadWorker:
    """Calls `run` once, in a thread. `stop` sets `stopping`, and `run` must then return soon."""

    def __init__(
        self, run: Callable[[], object], stopping: threading.Event, name: str | None = None
    ) -> None:
        self._stopping = stopping
        self._thread = threading.Thread(target=run, name=name, daemon=True)

    def start(self) -> None:
        self._thread.start()

    def stop(self) -> None:
        self._stopping.set()

    def wait(self) -> None:
        if self._thread.is_alive():
            self._thread.join()


class PeriodicWorker(ThreadWorker):
    """Calls `task` in a thread, every `seconds`. An exception is logged, and the work goes on.

    The first call comes after one wait, unless `at_once` is set.
    """

    def __init__(
        self, task: Callable[[], object], seconds: float, *, at_once: bool = False
    ) -> None:
        super().__init__(self._run, threading.Event())
        self._task = task
        self._seconds = seconds
        self._at_once = at_once

    def _run(self) -> None:
        name = getattr(self._task, "__qualname__", self._task)
        pause = 0 if self._at_once else self._seconds
        while not self._stopping.wait(pause):
            pause = self._seconds
            try:
                self._task()
            except ApiError as error:
                LOG.warning("%s failed, and will run again: %s", name, error)
            except Exception:
                LOG.exception("%s failed, and will run again", name)
