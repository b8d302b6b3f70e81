"""Receive one topic's messages, through any outage of the broker."""

import contextlib
import inspect
import logging
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace
from typing import Any

import oslo_messaging

from ml2core import logs
from ml2core.api import ApiError, InvalidInput, RpcMethod

from .arguments import context_from
from .transport import Transport

LOG = logging.getLogger(__name__)

_LONGEST_PAUSE = 5.0


class Receiver:
    """Joining and leaving block while the broker is down, so a thread of its own does both."""

    def __init__(
        self,
        transport: Transport,
        topic: str,
        host: str,
        threads: int,
        on_connect: Callable[[], object] | None,
    ) -> None:
        self.topic = topic
        self._transport = transport
        self._target = transport.target(topic=topic, server=host)
        self._threads = threads
        self._on_connect = on_connect
        self._endpoints: list[SimpleNamespace] = []
        self._one_at_a_time = threading.Lock() if threads == 1 else contextlib.nullcontext()
        self._ready = threading.Event()
        self._stopping = threading.Event()
        self._woken = threading.Event()
        self._thread = threading.Thread(target=self._run, name=f"bus {topic}", daemon=True)

    @property
    def stopped(self) -> bool:
        return self._stopping.is_set()

    def add(self, methods: Sequence[RpcMethod], version: str) -> None:
        guarded = {method.__name__: self._guard(method) for method in methods}
        self._endpoints.append(
            SimpleNamespace(target=oslo_messaging.Target(version=version), **guarded)
        )

    def start(self, wait: bool) -> None:
        self._thread.start()
        if wait:
            self._ready.wait()

    def wait_ready(self, timeout: float) -> bool:
        return self._ready.wait(timeout)

    def catch_up(self) -> None:
        self._woken.set()

    def stop(self) -> None:
        self._stopping.set()
        self._woken.set()

    def join(self, timeout: float) -> None:
        if self._ready.is_set():
            self._thread.join(timeout)

    def _guard(self, method: RpcMethod) -> RpcMethod:
        signature = inspect.signature(method)

        def handle(values: dict[str, Any], /, **arguments: Any) -> Any:
            context = context_from(values)
            with self._one_at_a_time, logs.serving(context.request_id):
                if self.stopped and self._threads == 1:
                    return None
                try:
                    try:
                        signature.bind(context, **arguments)
                    except TypeError as error:
                        raise InvalidInput(f"Invalid call of {method.__name__}: {error}.") from None
                    return method(context, **arguments)
                except ApiError as error:
                    LOG.warning("Refused %s on %s: %r", method.__name__, self.topic, error.message)
                    raise oslo_messaging.ExpectedException() from None

        return handle

    def _run(self) -> None:
        server = self._keep_trying("join", self._join_bus)
        if server is None:
            return
        self._ready.set()
        while not self.stopped:
            self._keep_trying("catch up on", self._run_on_connect)
            self._woken.wait()
            self._woken.clear()
        try:
            server.stop()
            server.wait()
        except Exception as error:
            LOG.debug("Left %s without telling the broker: %s", self.topic, error)

    def _keep_trying(self, verb: str, step: Callable[[], Any]) -> Any:
        pause = 0.25
        while not self.stopped:
            try:
                return step()
            except Exception as error:
                LOG.warning("Cannot %s %s, and will try again: %s", verb, self.topic, error)
            self._stopping.wait(pause)
            pause = min(2 * pause, _LONGEST_PAUSE)
        return None

    def _join_bus(self) -> Any:
        server = oslo_messaging.get_rpc_server(self._transport.oslo, self._target, self._endpoints)
        # The library's own pool polls, which costs each stop a second.
        server._executor_cls = ThreadPoolExecutor
        server.start(override_pool_size=self._threads)
        _adjust_connection(server, self.catch_up)
        return server

    def _run_on_connect(self) -> None:
        if self._on_connect is not None:
            with self._one_at_a_time:
                self._on_connect()


def _adjust_connection(server: Any, reconnected: Callable[[], None]) -> None:
    """Two things for which oslo.messaging has no public way."""
    try:
        connection = server.listener._poll_style_listener.conn.connection
    except AttributeError:
        return  # Not a broker's listener: there is no connection.
    set_channel, consume = connection._set_current_channel, connection.consume

    def set_channel_and_notify(channel: Any) -> None:
        """It reconnects in silence. This is the step that declares the queues anew."""
        is_new = channel is not None and channel != connection.channel
        set_channel(channel)
        if is_new:
            reconnected()

    connection._set_current_channel = set_channel_and_notify
    # After each message it would wake at 1, 2, 4... ms, for work that only notifications have.
    connection.consume = lambda timeout: consume(timeout=1.0)
