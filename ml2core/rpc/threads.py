"""A pool of threads that never holds up the end of the process."""

import logging
import queue
import threading
from collections.abc import Callable
from functools import partial

LOG = logging.getLogger(__name__)


class DaemonPool:
    """Python joins a usual pool's threads at exit, even one that answers a frozen broker."""

    def __init__(self, max_workers: int) -> None:
        self._tasks: queue.SimpleQueue[Callable[[], object] | None] = queue.SimpleQueue()
        self._threads = [
            threading.Thread(target=self._work, name="bus", daemon=True) for _ in range(max_workers)
        ]
        for thread in self._threads:
            thread.start()

    def submit(self, task: Callable[..., object], *arguments: object) -> None:
        self._tasks.put(partial(task, *arguments))

    def shutdown(self, wait: bool) -> None:
        """The threads end once they have done what was submitted."""
        for _ in self._threads:
            self._tasks.put(None)
        if wait:
            for thread in self._threads:
                thread.join()

    def _work(self) -> None:
        while task := self._tasks.get():
            try:
                task()
            except BaseException:
                LOG.exception("A message was not handled")
