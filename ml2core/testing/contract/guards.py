"""Catch a driver that does I/O inside a transaction, writes where it should read, or hangs."""

import contextlib
import inspect
import signal
import socket
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any

from ml2core.db.database import Database
from ml2core.db.transaction import Transaction

from . import rules
from .report import Report, place

_SOCKET, _PROCESS, _WAIT = "uses the network", "starts a process", "waits"
_LOOK_UPS = ("getaddrinfo", "gethostbyaddr", "gethostbyname", "gethostbyname_ex", "getnameinfo")
_STARTS = ("fork", "forkpty", "posix_spawn", "posix_spawnp", "system")
_SOCKET_METHODS = ("accept", "bind", "connect", "recv", "send")
# By module and qualified name: the function itself counts, not the name it was imported under.
_FORBIDDEN = {
    ("time", "sleep"): "sleeps",
    ("asyncio.tasks", "sleep"): "sleeps",
    ("select", "select"): _WAIT,
    ("select", "poll.poll"): _WAIT,
    ("select", "epoll.poll"): _WAIT,
    ("subprocess", "Popen.communicate"): _WAIT,
    ("subprocess", "Popen.wait"): _WAIT,
    ("threading", "Condition.wait"): _WAIT,
    ("threading", "Thread.join"): _WAIT,
    ("threading", "Thread.start"): "starts a thread",
    ("_thread", "start_new_thread"): "starts a thread",
    ("socket", "socket.__init__"): "opens a socket",
    ("ssl", "SSLSocket.read"): _SOCKET,
    ("ssl", "SSLSocket.send"): _SOCKET,
    ("ssl", "SSLSocket.write"): _SOCKET,
    ("subprocess", "Popen.__init__"): _PROCESS,
    ("ml2core.rpc.bus", "MessageBus.call"): "uses the message bus",
    ("ml2core.rpc.bus", "MessageBus.cast"): "uses the message bus",
    **{(socket.gethostbyname.__module__, name): _SOCKET for name in _LOOK_UPS},
    **{
        (signal.pause.__module__, name): _WAIT
        for name in ("pause", "sigtimedwait", "sigwait", "sigwaitinfo")
    },
    **{("posix", name): _PROCESS for name in _STARTS},
}


class Forbidden(BaseException):
    """Not an `Exception`, so that few drivers catch it."""


class Stuck(BaseException):
    pass


@contextlib.contextmanager
def no_io(report: Report, where: str) -> Iterator[None]:
    """Raise `Forbidden` in place of this thread's I/O. The fault stands even if that is caught.

    It watches calls as a profiler does. Patching modules would miss names that were imported
    earlier and sockets that are already open, and would hit the driver's other threads.
    """
    tripped: list[tuple[str, Forbidden]] = []

    def watch(frame: FrameType, event: str, called: Any) -> None:
        if event == "call":
            name = frame.f_globals.get("__name__", ""), frame.f_code.co_qualname
        elif event == "c_call":
            # A method of a compiled class does not know its module.
            name = called.__module__ or type(called.__self__).__module__, called.__qualname__
        else:
            return
        deed = _FORBIDDEN.get(name)
        if event == "c_call" and isinstance(called.__self__, socket.SocketType):
            name = "socket", called.__name__
            deed = _SOCKET if name[1].startswith(_SOCKET_METHODS) else None
        if deed and not _is_incidental(frame, outer):
            tripped.append((f"{deed} ({'.'.join(name)})", Forbidden()))
            raise tripped[-1][1]

    outer, previous = caller(2), sys.getprofile()
    sys.setprofile(watch)
    try:
        yield
    finally:
        sys.setprofile(previous if callable(previous) else None)
        report.check(rules.NO_IO, True)
        for deed, error in tripped:
            report.fault(rules.NO_IO, where, deed + place(error))
    if tripped:
        raise Forbidden


def caller(depth: int = 1) -> FrameType:
    """The frame that many calls above the function that asks."""
    frame = inspect.currentframe()
    for _ in range(depth + 1):
        frame = frame and frame.f_back
    assert frame
    return frame


def _is_incidental(frame: FrameType, outer: FrameType) -> bool:
    """What a log handler or a first import does is not the hook's doing."""
    for each, _ in traceback.walk_stack(frame):
        if each is outer:
            break
        if each.f_globals.get("__name__", "").partition(".")[0] in ("logging", "importlib"):
            return True
    return False


@contextlib.contextmanager
def watchdog(progress: Callable[[], int], seconds: float) -> Iterator[None]:
    """Raise `Stuck` in the main thread if it makes no progress. Only a signal can break a lock."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    done, main = threading.Event(), threading.get_ident()

    def interrupt(*_: object) -> None:
        raise Stuck

    def watch() -> None:
        # On a busy machine the thread is merely slow. Stuck, it uses no CPU time or a lot.
        clock = time.pthread_getcpuclockid(main)
        seen, last = progress(), time.clock_gettime(clock)
        at_progress = last
        while not done.wait(seconds):
            used = time.clock_gettime(clock)
            if seen != (seen := progress()):
                at_progress = used
            elif used - last < seconds / 200 or used - at_progress > seconds:
                signal.pthread_kill(main, signal.SIGUSR2)
            last = used

    previous = signal.signal(signal.SIGUSR2, interrupt)
    thread = threading.Thread(target=watch, daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()
        signal.signal(signal.SIGUSR2, previous)


@contextlib.contextmanager
def writes(database: Database) -> Iterator[Callable[[], bool]]:
    """Yields a function that says, afterwards, whether the block wrote to the open transaction."""

    def state(tx: Transaction) -> object:
        tx.flush_session()
        sqlite: Any = tx.connection.connection.driver_connection
        changed = {name: pool.changed_ranges for name, pool in tx._pools.items()}
        return sqlite.total_changes, {n: str(r) for n, r in changed.items() if r is not None}

    before = after = database.read(state)
    yield lambda: before != after
    after = database.read(state)
