"""Receive one topic's messages, through any outage of the broker."""

import contextlib
import inspect
import logging
import threading
from collections.abc import Callable, Sequence
from functools import partial
from types import SimpleNamespace
from typing import Any

import oslo_messaging

from ml2core import logs
from ml2core.api import ApiError, InvalidInput, RpcMethod

from . import answers
from .arguments import FOR_HOST, context_from
from .transport import Address, Transport

LOG = logging.getLogger(__name__)

_LONGEST_PAUSE = 5.0
_LOOK_SECONDS = 0.5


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
        #: Those of `Bus.intercept`, each with its method's name.
        self.wrappers: Sequence[tuple[str, RpcMethod]] = ()
        self._transport = transport
        self._address = Address(topic, host)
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

    def add(self, methods: Sequence[RpcMethod], version: str, namespace: str | None = None) -> None:
        guarded = {method.__name__: self._guard(method) for method in methods}
        target = oslo_messaging.Target(version=version, namespace=namespace)
        self._endpoints.append(SimpleNamespace(target=target, **guarded))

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
            if values.get(FOR_HOST) not in (None, self._address.server):
                return None
            context = context_from(values)
            with self._one_at_a_time, logs.serving(context.request_id):
                if self.stopped and self._threads == 1:
                    return None
                try:
                    try:
                        signature.bind(context, **arguments)
                    except TypeError as error:
                        raise InvalidInput(f"Invalid call of {method.__name__}: {error}.") from None
                    answer = self._wrapped(method)(context, **arguments)
                    return answers.send_if_large(self._transport, values, answer)
                except ApiError as error:
                    LOG.warning("Refused %s on %s: %r", method.__name__, self.topic, error.message)
                    raise oslo_messaging.ExpectedException() from None

        return handle

    def _wrapped(self, method: RpcMethod) -> RpcMethod:
        outermost = method
        for name, wrapper in self.wrappers:
            if name == method.__name__:
                outermost = partial(wrapper, outermost)
        return outermost

    def _run(self) -> None:
        join = partial(self._transport.join, self._address, self._endpoints, self._threads)
        member = self._keep_trying("join", join)
        if member is None:
            return
        self._ready.set()
        # With nothing to catch up on, a reconnection is not worth looking for.
        seconds = None if self._on_connect is None else _LOOK_SECONDS
        while not self.stopped:
            self._keep_trying("catch up on", self._run_on_connect)
            while not self._woken.wait(seconds) and not member.has_rejoined():
                pass
            self._woken.clear()
        try:
            member.leave()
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

    def _run_on_connect(self) -> None:
        if self._on_connect is not None:
            with self._one_at_a_time:
                self._on_connect()
