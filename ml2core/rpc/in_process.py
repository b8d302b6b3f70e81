"""A transport for use within one process.

oslo.messaging's fake driver polls, keeps forever what nobody receives, and is shared by the whole
process, so that two servers would get each other's messages.
"""

import logging
import queue
import threading
from collections.abc import Callable, Collection, Mapping
from types import SimpleNamespace
from typing import Any

import oslo_messaging
from oslo_serialization import jsonutils

from .errors import rebuilt
from .threads import DaemonPool
from .transport import Address, Receive, unanswered

LOG = logging.getLogger(__name__)

#: Each is an answer's JSON, or an error.
_Replies = queue.SimpleQueue[str | BaseException]


class _Member:
    def __init__(
        self, address: Address, endpoints: list[Any], threads: int, remove: Callable[[Any], None]
    ) -> None:
        self.address, self._remove = address, remove
        self._dispatcher = oslo_messaging.RPCDispatcher(endpoints, None)
        self._pool = DaemonPool(threads)

    def has_rejoined(self) -> bool:
        return False

    def leave(self) -> None:
        self._remove(self)
        self._pool.shutdown(wait=True)

    def receive(self, text: str, replies: _Replies) -> None:
        self._pool.submit(self._handle, text, replies)

    def _handle(self, text: str, replies: _Replies) -> None:
        context, message = jsonutils.loads(text)
        incoming = SimpleNamespace(ctxt=context, message=message, client_timeout=None)
        try:
            replies.put(jsonutils.dumps(self._dispatcher.dispatch(incoming)))
        except oslo_messaging.ExpectedException as expected:
            replies.put(expected.exc_info[1])
        except Exception as error:
            LOG.exception("%s failed on %s", message["method"], self.address.topic)
            replies.put(error)


class _Subscriber:
    def __init__(self, topic: str, receive: Receive) -> None:
        self.topic, self.receive = topic, receive
        self.keys: Collection[str] = ()

    def set_keys(self, keys: Collection[str]) -> Callable[[], None]:
        self.keys = set(keys)
        return lambda: None

    def stop(self) -> None:
        self.keys = ()


class InProcess:
    """Messages pass through JSON, as they would through a broker."""

    def __init__(self) -> None:
        self._members: list[_Member] = []
        self._subscribers: list[_Subscriber] = []
        self._lock = threading.Lock()

    def send(
        self,
        address: Address,
        context: dict[str, Any],
        method: str,
        arguments: Mapping[str, Any],
        timeout: float | None,
    ) -> Any:
        message = {"method": method, "args": dict(arguments), "version": address.version}
        if address.namespace:
            message["namespace"] = address.namespace
        text, replies = jsonutils.dumps([context, message]), _Replies()
        with self._lock:
            members = [
                member
                for member in self._members
                if member.address.topic == address.topic
                and address.server in (None, member.address.server)
            ]
            for member in members if address.fanout else members[:1]:
                member.receive(text, replies)
        if timeout is None:
            for subscriber in self._subscribers:
                if subscriber.topic == address.topic and address.server in subscriber.keys:
                    subscriber.receive(jsonutils.loads(text)[1]["args"])
            return None
        try:
            reply = replies.get(timeout=timeout if members else 0)
        except queue.Empty:
            raise unanswered(method, address) from None
        if isinstance(reply, BaseException):
            raise rebuilt(type(reply).__name__, str(reply))
        return jsonutils.loads(reply)

    def join(self, address: Address, endpoints: list[Any], threads: int) -> _Member:
        member = _Member(address, endpoints, threads, self._remove)
        with self._lock:
            self._members.append(member)
        return member

    def subscribe(
        self, topic: str, receive: Receive, on_return: Callable[[], object]
    ) -> _Subscriber:
        self._subscribers.append(subscriber := _Subscriber(topic, receive))
        return subscriber

    def close(self) -> None:
        """It holds nothing."""

    def _remove(self, member: _Member) -> None:
        with self._lock:
            self._members.remove(member)
