"""Serve under gunicorn: a master that holds the socket, and workers that each build a server."""

import contextlib
import ctypes
import errno
import gc
import logging
import multiprocessing
import os
import resource
import signal
import socket
import sys
import time
from collections.abc import Callable
from typing import Any, Protocol

from gunicorn.app.base import BaseApplication
from oslo_config import cfg

from ml2core.api import ApiError, ConfigError

from . import tls
from .connections import MAX_CONNECTIONS
from .worker import BOOT_ERROR, EXIT_SECONDS, Worker

LOG = logging.getLogger(__name__)

# A list's views make no cycles, yet by default would be searched for them after every hundred.
_OBJECTS_BETWEEN_COLLECTIONS = 10_000
_PR_SET_PDEATHSIG = 1
_M_ARENA_MAX = -8


class Served(Protocol):
    @property
    def app(self) -> Any: ...

    def stop(self) -> None: ...


#: Told whether the worker is the first one.
Start = Callable[[bool], Served]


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
    files, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(files, min(4 * MAX_CONNECTIONS, most)), most))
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
            failure = "the database check ended unexpectedly; start the server again."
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


class _Gunicorn(BaseApplication):  # type: ignore[misc]
    def __init__(self, conf: cfg.ConfigOpts, start: Start) -> None:
        self._conf, self._start = conf, start
        self._workers = max(1, conf.api_workers)
        self._forks = 0
        self._newest: object = None
        self._first: object = None
        self._served: Served | None = None
        self._where = "the socket that systemd passed"
        super().__init__()

    def load_config(self) -> None:
        settings: dict[str, Any] = {
            "workers": self._workers,
            "worker_class": Worker,
            "timeout": 0,
            "graceful_timeout": EXIT_SECONDS + 1,
            "limit_request_line": 8190,
            "loglevel": "warning",
            "control_socket_disable": True,
            "pre_fork": self._before_fork,
            "child_exit": self._after_exit,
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
        self._first = None

    def _before_fork(self, arbiter: object, worker: object) -> None:
        self._forks += 1
        self._newest = worker
        self._first = self._first or worker

    def _after_exit(self, arbiter: object, worker: object) -> None:
        if worker is self._first:
            self._first = None

    def load(self) -> Any:
        _die_with_parent()
        first = self._newest is self._first
        try:
            self._served = self._start(first)
        except (ApiError, ConfigError) as error:
            print(f"ml2: {error}", file=sys.stderr)
            if self._forks <= self._workers:
                sys.exit(BOOT_ERROR)
            # A replacement that meets an outage tries again; it does not end a running server.
            time.sleep(1)
            sys.exit(1)
        if first:
            LOG.info("serving on %s with %d worker(s)", self._where, self._workers)
        return self._served.app

    def _stop_worker(self, arbiter: object, worker: object) -> None:
        if self._served is not None:
            self._served.stop()
