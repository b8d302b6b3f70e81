"""An oslo.messaging driver for use within one process.

The library's own fake driver polls, keeps for ever what nobody receives, and is shared by the
whole process, so that two servers would hear each other.
"""

import queue
import threading
from typing import Any

import oslo_messaging
from oslo_messaging._drivers import base, common
from oslo_serialization import jsonutils


class _Message(base.RpcIncomingMessage):  # type: ignore[misc]
    def __init__(self, text: str, replies: queue.SimpleQueue[tuple[str, str | None]]) -> None:
        super().__init__(*jsonutils.loads(text))
        self._replies = replies

    def reply(self, reply: Any = None, failure: Any = None) -> None:
        error = common.serialize_remote_exception(failure) if failure else None
        self._replies.put((jsonutils.dumps(reply), error))

    def requeue(self) -> None:
        """Only notifications are ever requeued."""

    def heartbeat(self) -> None:
        """There is no connection to keep open."""


class _Listener(base.Listener):  # type: ignore[misc]
    def __init__(self, target: Any, active: list["_Listener"], lock: threading.Lock) -> None:
        super().__init__(batch_size=1, batch_timeout=None)
        self.target, self._active, self._lock = target, active, lock

    def start(self, on_incoming_callback: Any) -> None:
        super().start(on_incoming_callback)
        with self._lock:
            self._active.append(self)

    def stop(self) -> None:
        with self._lock:
            self._active.remove(self)

    def cleanup(self) -> None:
        """It holds nothing."""


class InProcessDriver(base.BaseDriver):  # type: ignore[misc]
    """Messages pass through JSON, as they would through a broker."""

    def __init__(self, conf: Any, url: Any) -> None:
        super().__init__(conf, url)
        self._active: list[_Listener] = []
        self._lock = threading.Lock()

    def listen(self, target: Any, batch_size: int, batch_timeout: float | None) -> _Listener:
        return _Listener(target, self._active, self._lock)

    def send(
        self, target: Any, ctxt: Any, message: Any, timeout: float | None = None, **options: Any
    ) -> Any:
        text = jsonutils.dumps([ctxt, message])
        replies: queue.SimpleQueue[tuple[str, str | None]] = queue.SimpleQueue()
        with self._lock:
            listeners = [
                listener
                for listener in self._active
                if listener.target.topic == target.topic
                and target.server in (None, listener.target.server)
            ]
            for listener in listeners if target.fanout else listeners[:1]:
                listener.on_incoming_callback([_Message(text, replies)])
        if not options["wait_for_reply"]:
            return None
        try:
            reply, error = replies.get(timeout=timeout if listeners else 0)
        except queue.Empty:
            raise oslo_messaging.MessagingTimeout(target.topic) from None
        if error:
            raise common.deserialize_remote_exception(error, [])
        return jsonutils.loads(reply)

    def send_notification(self, *args: Any, **kwargs: Any) -> None:
        raise NotImplementedError("the in-process bus carries only calls and casts")

    listen_for_notifications = send_notification

    def cleanup(self) -> None:
        """It holds nothing."""
