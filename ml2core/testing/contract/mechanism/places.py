"""Stop a hook just before one of its calls to the backend, and let something happen there."""

import contextlib
import socket
import sys
import time
import traceback
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any

from ..bench import Bench

#: How many places of one request are tried.
MAX_PLACES = 8
_NO_BACKENDS = frozenset({"ml2core", "logging", "importlib", "sqlalchemy", "oslo_config"})


class Places:
    """Runs `action` at the place with this `number`, counting from 0."""

    def __init__(self, bench: Bench, number: int, action: Callable[[], object]) -> None:
        self._bench, self._number, self._action = bench, number, action
        classes = type(bench.subject).__mro__
        self._packages = {each.__module__.partition(".")[0] for each in classes} - {"ml2core"}
        self._seen: set[tuple[object, ...]] = set()

    @property
    def was_reached(self) -> bool:
        return len(self._seen) > self._number

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        """Watch this thread's calls, as a profiler does."""
        previous = sys.getprofile()
        sys.setprofile(None if self.was_reached else self._watch)
        try:
            yield
        finally:
            sys.setprofile(previous if callable(previous) else None)

    def _watch(self, frame: FrameType, event: str, called: Any) -> None:
        if event == "call":
            is_call_out = self._leaves_its_object(frame)
        elif event == "c_call":
            is_call_out = _is_remote(called) or self._is_slow(frame, called)
        elif event == "c_return":
            # Between two spells under a lock, another thread may take it.
            is_call_out = _is_unlock(called) and _package(frame) in self._packages
        else:
            return
        if not is_call_out or self.was_reached or self._bench.insides.in_transaction:
            return
        frames = self._frames(frame)
        if any(_package(each) in _NO_BACKENDS for each in frames):
            return
        callers = frames[1:] if event == "call" else frames
        place = tuple((f.f_code, f.f_lasti) for f in callers if _package(f) in self._packages)
        self._seen.add(place)
        if self.was_reached:
            self._action()

    def _frames(self, frame: FrameType) -> list[FrameType]:
        """From this frame up to the hook's, leaving out an adapter around the hook."""
        frames = []
        for each, _ in traceback.walk_stack(frame):
            if each.f_globals.get("__name__", "").startswith("ml2core.testing."):
                break
            frames.append(each)
        while len(frames) > 1 and _package(frames[-1]) == "ml2core":
            frames.pop()
        return frames

    def _leaves_its_object(self, frame: FrameType) -> bool:
        """Whether the driver's code calls another object or module, such as a simulator.

        What an object does by itself counts as one step, so a simple simulator needs no lock.
        """
        caller = frame.f_back
        if not caller or _package(caller) not in self._packages:
            return False
        if _package(frame) in sys.stdlib_module_names or frame.f_code.co_name.startswith("<"):
            return False
        if "self" not in frame.f_code.co_varnames[:1]:
            return frame.f_globals is not caller.f_globals
        is_plumbing = frame.f_code.co_name in ("__init__", "__eq__", "__hash__", "__repr__")
        return not is_plumbing and frame.f_locals["self"] is not caller.f_locals.get("self")

    def _is_slow(self, frame: FrameType, called: Any) -> bool:
        """Whether the driver itself sleeps or opens a file."""
        if called not in (time.sleep, open):
            return False
        return not any(map(self._leaves_its_object, self._frames(frame)))


def _is_remote(called: Any) -> bool:
    if isinstance(called.__self__, socket.SocketType):
        return bool(called.__name__.startswith(("connect", "send")))
    return called.__name__ in ("fork_exec", "posix_spawn", "system")


def _is_unlock(called: Any) -> bool:
    is_lock = type(called.__self__).__module__ == "_thread"
    return is_lock and called.__name__ in ("__exit__", "release")


def _package(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__", "")).partition(".")[0]
