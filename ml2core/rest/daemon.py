"""Serve under gunicorn: a master that holds the socket, and workers that each build a server."""

import contextlib
import ctypes
import errno
import gc
import itertools
import logging
import multiprocessing
import os
import select
import signal
import socket
import sys
import time
from collections.abc import Callable
from typing import Any, Protocol

from gunicorn.app.base import BaseApplication
from gunicorn.arbiter import Arbiter
from gunicorn.workers.gthread import ThreadWorker
from oslo_config import cfg

from ml2core.api import ApiError, ConfigError

from . import tls

LOG = logging.getLogger(__name__)

# Threads start on demand. A request in a slow hook holds one, but no database connection.
_THREADS = 64
_LINGER_MS = 10
# A list's views make no cycles, yet by default would be searched for them after every hundred.
_OBJECTS_BETWEEN_COLLECTIONS = 10_000
_SHUTDOWN_SECONDS = 120
_PR_SET_PDEATHSIG = 1
_M_ARENA_MAX = -8


class Served(Protocol):
    @property
    def app(self) -> Any: ...

    def stop(self) -> None: ...


#: Told whether the worker is the first one, and a small number that no other living worker has.
Start = Callable[[bool, int], Served]


def serve(conf: cfg.ConfigOpts, start: Start) -> None:
    """Never returns. `start` runs in each worker.

    Drivers are initialized there, after the fork, so the threads and connections that they open
    are their own.
    """
    # What is loaded by now stays, so the collector need not walk it, nor unshare its pages.
    gc.freeze()
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    gc.enable()
    # Or each thread keeps a heap of its own, as large as the longest list that it has served.
    with contextlib.suppress(AttributeError):
        ctypes.CDLL(None).mallopt(_M_ARENA_MAX, 1)
    _Gunicorn(conf, start).run()


def run_aside(step: Callable[[], object]) -> None:
    """Run `step` in a child process, so that no worker inherits what it loads."""
    forking = multiprocessing.get_context("fork")
    receiver, sender = forking.Pipe(duplex=False)

    def run() -> None:
        _die_with_parent()
        try:
            step()
        except (ApiError, ConfigError) as error:
            sender.send(str(error))
        except KeyboardInterrupt:
            pass
        else:
            sender.send(None)

    # As a daemon it is ended, and not waited for, if this process is interrupted.
    child = forking.Process(target=run, daemon=True)
    with receiver:
        with sender:
            child.start()
        try:
            failure = receiver.recv()
        except EOFError:
            failure = "the check of the database ended before its time; start the server again."
    child.join()
    if failure is not None:
        raise ConfigError(failure)


def _die_with_parent() -> None:
    """A child must not outlive a killed master, and keep its port, its locks and its leases."""
    with contextlib.suppress(AttributeError):
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


def _listen(host: str, port: int) -> socket.socket:
    # The workers of a server that was just killed may hold the port for another moment.
    deadline = time.monotonic() + 2
    while True:
        try:
            family = socket.AF_INET6 if ":" in host else socket.AF_INET
            return socket.create_server((host, port), family=family, backlog=2048)
        except OSError as error:
            if error.errno != errno.EADDRINUSE or time.monotonic() > deadline:
                raise ConfigError(
                    f"cannot listen on {host} port {port}: {error.strerror or error}. Stop what "
                    "uses it, or change [DEFAULT] bind_host or bind_port."
                ) from None
            time.sleep(0.1)


class _Worker(ThreadWorker):  # type: ignore[misc]
    def handle(self, conn: Any) -> Any:
        """While threads are plenty, one waits a moment for its client's next request.

        Handing a connection to the main thread and back costs a quarter of a show.
        """
        while (keep := super().handle(conn)) is True and self.alive and self.nr_conns < _THREADS:
            waiting = select.poll()
            waiting.register(conn.sock, select.POLLIN)
            if not waiting.poll(_LINGER_MS):
                break
        return keep


class _Gunicorn(BaseApplication):  # type: ignore[misc]
    def __init__(self, conf: cfg.ConfigOpts, start: Start) -> None:
        self._conf, self._start = conf, start
        self._workers = max(1, conf.api_workers)
        self._worker: Any = None
        self._served: Served | None = None
        self._where = "the socket that systemd passed"
        super().__init__()

    def load_config(self) -> None:
        settings: dict[str, Any] = {
            "workers": self._workers,
            "worker_class": _Worker,
            "threads": _THREADS,
            "keepalive": 600,
            "timeout": 0,
            "graceful_timeout": _SHUTDOWN_SECONDS,
            "limit_request_line": 8190,
            "loglevel": "warning",
            "control_socket_disable": True,
            "pre_fork": self._number_worker,
            "post_fork": self._become_worker,
            "worker_exit": self._stop_worker,
        }
        settings |= tls.settings(self._conf)
        if os.environ.get("LISTEN_PID") != str(os.getpid()):
            listener = _listen(self._conf.bind_host, self._conf.bind_port)
            host, port = listener.getsockname()[:2]
            scheme = "https" if self._conf.use_ssl else "http"
            self._where = f"{scheme}://{f'[{host}]' if ':' in host else host}:{port}"
            settings["bind"] = f"fd://{listener.detach()}"
        for name, value in settings.items():
            self.cfg.set(name, value)

    def reload(self) -> None:
        """SIGHUP replaces the workers. The configuration is read only at the start."""

    def _number_worker(self, arbiter: Any, worker: Any) -> None:
        # After SIGHUP the old workers are still there, but about to go.
        living = sorted(arbiter.WORKERS.values(), key=lambda each: each.age)
        staying = living[len(living) // self._workers * self._workers :]
        worker.first = not any(each.first for each in staying)
        seats = {each.seat for each in living}
        worker.seat = next(seat for seat in itertools.count() if seat not in seats)

    def _become_worker(self, arbiter: Any, worker: Any) -> None:
        self._worker = worker
        _die_with_parent()

    def load(self) -> Any:
        try:
            self._served = self._start(self._worker.first, self._worker.seat)
        except (ApiError, ConfigError) as error:
            print(f"ml2: {error}", file=sys.stderr)
            if self._worker.age <= self._workers:
                sys.exit(Arbiter.WORKER_BOOT_ERROR)
            # A replacement that meets an outage tries again; it does not end a running server.
            time.sleep(1)
            sys.exit(1)
        if self._worker.first:
            LOG.info("serving on %s with %d worker(s)", self._where, self._workers)
        return self._served.app

    def _stop_worker(self, arbiter: Any, worker: Any) -> None:
        if self._served is not None:
            self._served.stop()
