"""Know that the bridge's flows are as they were left, without reading them."""

import contextlib
import time
from collections.abc import Iterator

from ml2core.api.commands import Commands

from ..readings import LONGEST_SECONDS


class FlowWatch:
    """A worker that follows the switch's flow monitor. Unless it runs, it knows nothing."""

    def __init__(self, commands: Commands, bridge: str) -> None:
        words = ["ovs-ofctl", "--unixctl=none", "monitor", bridge, "watch:!initial,!actions"]
        # It prints changes on standard error. It also prints when it connects, or fails to.
        self._monitor = commands.stay_connected(words, self._heard, with_stderr=True)
        self._is_following = self._is_stopped = False
        self._flows: str | None = None
        self._good_until = 0.0

    def start(self) -> None:
        self._monitor.start()

    def stop(self) -> None:
        self._is_stopped = True
        self._monitor.stop()

    def wait(self) -> None:
        self._monitor.wait()

    def vouches_for(self, flows: str) -> bool:
        is_watched = self._is_following and not self._is_stopped
        return is_watched and flows == self._flows and time.monotonic() < self._good_until

    @contextlib.contextmanager
    def setting(self, flows: str) -> Iterator[None]:
        """The block gives the bridge these flows. Any change meanwhile calls for another look."""
        self._flows, self._good_until = flows, 0.0
        yield
        self._good_until = time.monotonic() + LONGEST_SECONDS

    def forget(self) -> None:
        self._flows = None

    def _heard(self) -> None:
        self.forget()
        self._is_following = True
