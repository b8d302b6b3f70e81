"""Keep a driver that hangs from taking all of a worker's threads."""

import contextlib
import threading
import time
from collections import defaultdict
from collections.abc import Iterator

#: The most requests of one worker that are inside one driver at once.
PLACES = 16
#: A driver that has not answered for this long counts as hung.
HUNG_SECONDS = 5.0


class _Room:
    def __init__(self) -> None:
        self.changed = threading.Condition()
        self.threads: set[int] = set()
        self.entered_at = 0.0


class Places:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._rooms: dict[str, _Room] = defaultdict(_Room)

    @contextlib.contextmanager
    def take(self, name: str) -> Iterator[bool]:
        """Whether this thread may call `name`. It waits for a busy driver, but not a hung one."""
        with self._lock:
            room = self._rooms[name]
        me = threading.get_ident()
        if me in room.threads:
            # A hook has called back into the plugin.
            yield True
            return
        with room.changed:
            while len(room.threads) == PLACES:
                patience = room.entered_at + HUNG_SECONDS - time.monotonic()
                if patience <= 0:
                    break
                room.changed.wait(patience)
            if has_place := len(room.threads) < PLACES:
                room.threads.add(me)
                room.entered_at = time.monotonic()
        try:
            yield has_place
        finally:
            if has_place:
                with room.changed:
                    room.threads.remove(me)
                    room.changed.notify()
