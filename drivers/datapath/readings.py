"""Keep what was read of the kernel's state, until the kernel announces a change.

Reading hundreds of devices and their rules at each repair would be most of an idle agent's work.
"""

import errno
import socket
import time
import weakref
from collections.abc import Callable
from typing import Generic, NamedTuple, TypeVar

from ml2core.api.commands import Commands

T = TypeVar("T")

#: How long a reading is kept. The kernel does not announce everything, such as a new alias
#: for a device that is down.
LONGEST_SECONDS = 300
_NETLINK_NETFILTER = 12


class Topic(NamedTuple):
    """Multicast groups of a netlink protocol, numbered as in the kernel's headers."""

    protocol: int
    groups: tuple[int, ...]


#: Devices and their addresses. The next three include devices, which take their state along.
LINKS = Topic(socket.NETLINK_ROUTE, (1, 5, 9))
#: Bridges' forwarding entries too.
NEIGHBOURS = Topic(socket.NETLINK_ROUTE, (1, 3))
QUEUES = Topic(socket.NETLINK_ROUTE, (1, 4))
ROUTES = Topic(socket.NETLINK_ROUTE, (*LINKS.groups, 7, 11))
NFTABLES = Topic(_NETLINK_NETFILTER, (7,))


class Reading(Generic[T]):
    """Calling it gives what `read` would. The caller must not change the result."""

    def __init__(self, commands: Commands, topic: Topic, read: Callable[[], T]) -> None:
        self._commands, self._topic, self._read = commands, topic, read
        self._socket: socket.socket | None = None
        self._value: T
        self._good_until = 0.0

    def __call__(self) -> T:
        # In this order: a change during the reading is still announced at the next call.
        if self._has_news() or time.monotonic() >= self._good_until:
            self._good_until = 0.0
            self._value = self._read()
            self._good_until = time.monotonic() + LONGEST_SECONDS
        return self._value

    def _has_news(self) -> bool:
        """The kernel queues an announcement before the tool that made the change has ended."""
        self._socket = self._socket or self._subscribe()
        has_news = False
        while True:
            try:
                self._socket.recv(1, socket.MSG_DONTWAIT)
            except BlockingIOError:
                return has_news
            except OSError as error:
                # More news than the socket holds.
                if error.errno != errno.ENOBUFS:
                    raise
            has_news = True

    def _subscribe(self) -> socket.socket:
        opened = self._commands.open_socket(
            socket.AF_NETLINK, socket.SOCK_RAW, self._topic.protocol
        )
        weakref.finalize(self, opened.close)
        opened.bind((0, sum(1 << group - 1 for group in self._topic.groups)))
        return opened
