"""In a large cloud, store routine heartbeats a second's worth at a time."""

import logging
import threading
import time
from collections import deque

from ml2core.api import ApiError, Document, RequestContext
from ml2core.engine.engine import Engine
from ml2core.engine.write import Write

LOG = logging.getLogger(__name__)

GATHER_SECONDS = 1.0
# Below ten heartbeats a second, each has a transaction of its own.
_BUSY_COUNT, _BUSY_SECONDS = 20, 2.0


class GatheredHeartbeats:
    """A crash loses at most one heartbeat of an agent, which `agent_down_time` allows for."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._lock = threading.Lock()
        self._arrivals: deque[float] = deque(maxlen=_BUSY_COUNT)
        self._heard: dict[str, Document] = {}

    def note_arrival(self) -> bool:
        """Whether heartbeats are coming fast enough to gather."""
        now = time.monotonic()
        self._arrivals.append(now)
        return len(self._arrivals) == _BUSY_COUNT and now - self._arrivals[0] < _BUSY_SECONDS

    def add(self, agent_id: str, heard: Document) -> None:
        with self._lock:
            if not self._heard:
                timer = threading.Timer(GATHER_SECONDS, self.store)
                timer.daemon = True
                timer.start()
            self._heard[agent_id] = heard

    def store(self) -> None:
        with self._lock:
            heard, self._heard = self._heard, {}

        def work(write: Write) -> None:
            for agent_id, agent in write.lock("agent", heard).items():
                if heard[agent_id]["_heard_at"] > agent["_heard_at"]:
                    write.amend("agent", agent | heard[agent_id])

        try:
            if heard:
                self._engine.write(RequestContext(), work)
        except ApiError as error:
            LOG.warning("%d heartbeats were not stored, since %s", len(heard), error)
