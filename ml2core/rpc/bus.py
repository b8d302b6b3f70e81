"""One process's connection to the message bus."""

from __future__ import annotations

import logging
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from oslo_config import cfg

from ml2core.api import ConfigError, RequestContext, RpcMethod, ServiceUnavailable, Subscriber

from .arguments import FOR_HOST
from .transport import Address, Receive, Transport

if TYPE_CHECKING:
    from .answers import Collector
    from .receiver import Receiver

LOG = logging.getLogger(__name__)

_SERVING_THREADS = 4
_JOIN_SECONDS = 1.0
_CLOSE_SECONDS = 2.0
# For the clients that queued up during a start; loading the libraries would take the interpreter.
_HEAD_START_SECONDS = 0.1


class MessageBus:
    """Implements `ml2core.api.Bus` on the broker of `[DEFAULT] transport_url`.

    With no broker, it joins only those who hold this object. oslo.messaging is slow to import,
    so nothing is loaded until something is sent or received.
    """

    def __init__(self, conf: cfg.ConfigOpts, *, serving: bool = True) -> None:
        """With `serving` False, calls from other processes wait for `start_serving`."""
        self._conf = conf
        self._has_broker = bool(conf.transport_url)
        self._serving = serving and self._has_broker
        self._lock = threading.RLock()
        self._closed = False
        self._transport: Transport | None = None
        self._collecting: tuple[Collector, Receiver] | None = None
        self._waiting: list[tuple[str, Sequence[RpcMethod], str, str | None]] = []
        self._wrappers: dict[str, list[tuple[str, RpcMethod]]] = defaultdict(list)
        self._servers: dict[str, Receiver] = {}
        self._listeners: list[Receiver] = []
        self._subscribers: list[tuple[str, Subscriber]] = []

    def call(
        self,
        context: RequestContext | None,
        topic: str,
        method: str,
        arguments: Mapping[str, Any],
        *,
        version: str = "1.0",
        host: str | None = None,
        timeout: float | None = None,
        namespace: str | None = None,
    ) -> Any:
        timeout = timeout or self._conf.rpc_response_timeout
        transport, address = self._sender(), Address(topic, host, version, namespace=namespace)
        values = (context or RequestContext()).to_dict()
        if (collector := self._ready_collector()) is None:
            return transport.send(address, values, method, arguments, timeout)
        with collector.offer() as offer:
            reply = transport.send(address, values | offer, method, arguments, timeout)
            return collector.whole(offer, reply, timeout)

    def cast(
        self,
        context: RequestContext | None,
        topic: str,
        method: str,
        arguments: Mapping[str, Any],
        *,
        version: str = "1.0",
        host: str | None = None,
        fanout: bool = False,
    ) -> None:
        values = (context or RequestContext()).to_dict()
        if fanout and host:
            values[FOR_HOST], host = host, None
        self._sender().send(Address(topic, host, version, fanout), values, method, arguments, None)

    def serve(
        self,
        topic: str,
        methods: Sequence[RpcMethod],
        *,
        version: str = "1.0",
        namespace: str | None = None,
    ) -> None:
        with self._lock:
            self._waiting.append((topic, methods, version, namespace))
            if self._serving:
                self._serve_waiting()

    def intercept(self, topic: str, name: str, wrapper: RpcMethod) -> None:
        self._wrappers[topic].append((name, wrapper))

    def start_serving(self) -> None:
        """In the background, so that the API need not wait for oslo.messaging to load."""

        def start() -> None:
            try:
                with self._lock:
                    if not self._closed:
                        self._serve_waiting()
            except ConfigError as error:
                LOG.error("No agent can reach this server: %s", error)

        if self._has_broker:
            starter = threading.Timer(_HEAD_START_SECONDS, start)
            starter.name, starter.daemon = "bus", True
            starter.start()

    def listen(
        self,
        topic: str,
        methods: Sequence[RpcMethod],
        *,
        version: str = "1.0",
        host: str | None = None,
        on_connect: Callable[[], object] | None = None,
    ) -> Receiver:
        with self._lock:
            listener = self._receiver(topic, host, 1, on_connect)
            listener.add(methods, version)
            listener.start(wait=not self._has_broker)
            self._listeners = [*(old for old in self._listeners if not old.stopped), listener]
        return listener

    def subscribe(
        self, topic: str, receive: Receive, on_return: Callable[[], object]
    ) -> Subscriber:
        with self._lock:
            subscriber = self._open().subscribe(topic, receive, on_return)
            self._subscribers.append((topic, subscriber))
        return subscriber

    def is_heard(self, topic_prefix: str) -> bool:
        if self._has_broker:
            return True
        heard = [listener.topic for listener in self._listeners if not listener.stopped]
        heard += [topic for topic, _ in self._subscribers]
        return any(topic.startswith(topic_prefix) for topic in heard)

    def close(self) -> None:
        """Stop receiving and disconnect. A broker that is down is not waited for."""
        with self._lock:
            if self._closed:
                return
            self._closed = True
        for _, subscriber in self._subscribers:
            subscriber.stop()
        receivers = [*self._servers.values(), *self._listeners]
        for receiver in receivers:
            receiver.stop()
        deadline = time.monotonic() + _CLOSE_SECONDS
        for receiver in receivers:
            receiver.join(deadline - time.monotonic())
        if self._transport:
            closing = threading.Thread(target=self._transport.close, daemon=True)
            closing.start()
            closing.join(deadline - time.monotonic())

    def _open(self) -> Transport:
        if self._closed:
            raise ServiceUnavailable("The message bus has been closed.")
        if self._transport is None:
            if self._has_broker:
                from .broker import Broker

                self._transport = Broker(self._conf)
            else:
                from .in_process import InProcess

                self._transport = InProcess()
        return self._transport

    def _ready_collector(self) -> Collector | None:
        """It listens for the parts of large answers, from the first call on."""
        from .answers import Collector, topic_of

        if not self._has_broker:
            return None
        with self._lock:
            if is_first := self._collecting is None:
                collector = Collector(self._conf.host)
                topic = topic_of(self._conf.host)
                self._collecting = collector, self.listen(topic, [collector.take_part], host="all")
            assert self._collecting is not None
            collector, listener = self._collecting
        return collector if listener.wait_ready(_JOIN_SECONDS if is_first else 0) else None

    def _sender(self) -> Transport:
        with self._lock:
            if not self._has_broker:
                self._serve_waiting()
            return self._open()

    def _receiver(
        self, topic: str, host: str | None, threads: int, on_connect: Callable[[], object] | None
    ) -> Receiver:
        from .receiver import Receiver

        return Receiver(self._open(), topic, host or self._conf.host, threads, on_connect)

    def _serve_waiting(self) -> None:
        self._serving = True
        # One receiver a topic: two would share its queue, and each get the other's calls.
        new = dict.fromkeys(topic for topic, *_ in self._waiting if topic not in self._servers)
        for topic in new:
            self._servers[topic] = self._receiver(topic, None, _SERVING_THREADS, None)
            self._servers[topic].wrappers = self._wrappers[topic]
        for topic, methods, version, namespace in self._waiting:
            self._servers[topic].add(methods, version, namespace)
        self._waiting.clear()
        for topic in new:
            self._servers[topic].start(wait=not self._has_broker)
