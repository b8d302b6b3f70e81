"""Receive the casts for a changing set of routing keys, which oslo.messaging cannot do.

The broker copies each cast to every queue that is bound to its key. So the sender's cost does not
depend on how many listen, and who is not bound gets nothing.
"""

import contextlib
import json
import logging
import queue
import random
import selectors
import socket
import threading
from collections.abc import Callable, Collection
from concurrent.futures import Future
from typing import Any

from ml2core.api import ServiceUnavailable

from .transport import Receive

LOG = logging.getLogger(__name__)

_FIRST_PAUSE, _LONGEST_PAUSE = 0.25, 4.0
_HEARTBEAT_SECONDS = 10.0
_DRAIN_SECONDS = 0.001
_BIND_SECONDS = 15.0


class BrokerSubscriber:
    """One connection and one queue, which goes with it. Only its own thread touches them."""

    def __init__(
        self,
        connect: Callable[[], Any],
        exchange: str,
        topic: str,
        receive: Receive,
        on_return: Callable[[], object],
    ) -> None:
        """`connect` returns an open `kombu.Connection`."""
        self._connect, self._exchange, self._topic = connect, exchange, topic
        self._receive, self._on_return = receive, on_return
        self._requests: queue.SimpleQueue[tuple[set[str], Future[None]]] = queue.SimpleQueue()
        self._bell, self._ear = socket.socketpair()
        self._bell.setblocking(False)
        self._stopping = threading.Event()
        self._has_failed = False
        threading.Thread(target=self._run, name=f"bus {topic}", daemon=True).start()

    def set_keys(self, keys: Collection[str]) -> Callable[[], None]:
        done: Future[None] = Future()
        self._requests.put(({f"{self._topic}.{key}" for key in keys}, done))
        self._ring()

        def wait() -> None:
            try:
                done.result(_BIND_SECONDS)
            except Exception as error:
                raise ServiceUnavailable(
                    f"Cannot subscribe to {self._topic}: {error!r}. Check the broker and "
                    "[DEFAULT] transport_url."
                ) from None

        return wait

    def stop(self) -> None:
        self._stopping.set()
        self._ring()

    def _ring(self) -> None:
        with contextlib.suppress(OSError):
            self._bell.send(b"!")

    def _run(self) -> None:
        pause = _FIRST_PAUSE
        with self._bell, self._ear:
            while not self._stopping.is_set():
                try:
                    with self._connect() as connection:
                        pause = _FIRST_PAUSE
                        self._serve(connection)
                except Exception as error:
                    if not self._has_failed and not self._stopping.is_set():
                        LOG.warning("Cannot receive %s, and will try again: %r", self._topic, error)
                    self._has_failed = True
                    while not self._requests.empty():
                        self._requests.get()[1].set_exception(error)
                self._stopping.wait(random.uniform(pause / 2, pause))
                pause = min(2 * pause, _LONGEST_PAUSE)

    def _serve(self, connection: Any) -> None:
        channel = connection.channel()
        name = channel.queue_declare(exclusive=True).queue
        channel.basic_consume(name, no_ack=True, callback=self._deliver)
        if self._has_failed:
            self._has_failed = False
            self._on_return()
        bound: set[str] = set()
        with selectors.DefaultSelector() as selector:
            selector.register(connection.connection.sock, selectors.EVENT_READ)
            selector.register(self._ear, selectors.EVENT_READ)
            while not self._stopping.is_set():
                while not self._requests.empty():
                    keys, done = self._requests.get()
                    try:
                        self._bind(channel, name, keys - bound, bound - keys)
                    except Exception as error:
                        done.set_exception(error)
                        raise
                    bound = keys
                    done.set_result(None)
                # To the end, since TLS may hold bytes of which the socket shows nothing.
                with contextlib.suppress(TimeoutError):
                    while self._requests.empty():
                        connection.drain_events(timeout=_DRAIN_SECONDS)
                connection.heartbeat_check()
                seconds = min(connection.get_heartbeat_interval() / 4 or 60, _HEARTBEAT_SECONDS)
                if any(key.fileobj is self._ear for key, _ in selector.select(seconds)):
                    self._ear.recv(4096)

    def _bind(self, channel: Any, name: str, new: set[str], old: set[str]) -> None:
        for key in old:
            channel.queue_unbind(name, self._exchange, key)
        # A channel works in order, so the last answer stands for all.
        for number, key in enumerate(new, 1):
            channel.queue_bind(name, self._exchange, key, nowait=number < len(new))

    def _deliver(self, message: Any) -> None:
        try:
            self._receive(json.loads(json.loads(message.body)["oslo.message"])["args"])
        except Exception:
            LOG.exception("A message on %s was not handled", self._topic)
