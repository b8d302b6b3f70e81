"""The transport through oslo.messaging and a broker. Nobody waits long for one that is frozen."""

import re
import threading
import time
from collections.abc import Callable, Mapping
from concurrent.futures import Future, wait
from typing import Any

import oslo_messaging
from amqp.exceptions import AMQPError
from kombu.exceptions import KombuError
from oslo_concurrency import lockutils
from oslo_config import cfg

from ml2core.api import ApiError, ConfigError, ServiceUnavailable

from . import insides
from .errors import MessageTooLarge, rebuilt
from .sizes import size_of
from .subscriber import BrokerSubscriber
from .transport import Address, Receive, unanswered

_UNREACHABLE = (oslo_messaging.MessagingException, AMQPError, KombuError, OSError)
# RabbitMQ's words. oslo.messaging reports them as a failure to connect.
_TOO_LARGE = re.compile(r"message size (\d+) is larger than (?:configured )?max size (\d+)")
# A broker that takes longer to accept a message counts as frozen. Large ones get more time.
_PATIENCE_SECONDS = 3.0
_BYTES_PER_SECOND = 2_000_000
_LONGEST_QUIET = 10.0
_UNHEARD = Address("ml2core-unheard")


class _Member:
    def __init__(self, server: Any) -> None:
        self._server = server
        self._channel, _ = insides.channel_of(server)

    def has_rejoined(self) -> bool:
        channel, is_receiving = insides.channel_of(self._server)
        if not is_receiving or channel is self._channel:
            return False
        self._channel = channel
        return True

    def leave(self) -> None:
        self._server.stop()
        self._server.wait()


class Broker:
    """The library blocks for minutes on a frozen broker, so each send has a thread of its own."""

    def __init__(self, conf: cfg.ConfigOpts) -> None:
        self._oslo = _connect(conf)
        self._client = oslo_messaging.get_rpc_client(self._oslo, oslo_messaging.Target(), retry=0)
        self._exchange = conf.control_exchange
        self._has_called = False
        self._template: Any = None
        self._failing_since: float | None = None
        self._quiet_until = 0.0
        # The last cast that was given up. It is still sent if the broker thaws.
        self._stuck: Future[Any] | None = None

    def send(
        self,
        address: Address,
        context: dict[str, Any],
        method: str,
        arguments: Mapping[str, Any],
        timeout: float | None,
    ) -> Any:
        try:
            if timeout is not None:
                return self._call(address, context, method, arguments, timeout)
            self._let_listeners_rejoin()
            return self._cast(address, context, method, arguments)
        except oslo_messaging.RemoteError as error:
            raise rebuilt(error.exc_type, error.value) from None
        except (oslo_messaging.MessagingTimeout, oslo_messaging.MessageUndeliverable):
            raise unanswered(method, address) from None
        except _UNREACHABLE as error:
            failure = _explain(f"{method} on {address.topic}", error)
            if timeout is None and not isinstance(failure, MessageTooLarge):
                self._failing_since = self._failing_since or time.monotonic()
            raise failure from None

    def join(self, address: Address, endpoints: list[Any], threads: int) -> _Member:
        # The library would wait for an absent broker forever, even after the bus is closed.
        self._probe()
        target = oslo_messaging.Target(self._exchange, address.topic, server=address.server)
        server = oslo_messaging.get_rpc_server(self._oslo, target, endpoints)
        insides.use_daemon_threads(server)
        server.start(override_pool_size=threads)
        return _Member(server)

    def subscribe(
        self, topic: str, receive: Receive, on_return: Callable[[], object]
    ) -> BrokerSubscriber:
        return BrokerSubscriber(self._new_connection, self._exchange, topic, receive, on_return)

    def close(self) -> None:
        self._oslo.cleanup()

    def _new_connection(self) -> Any:
        """Each broker of the URL is tried once."""
        self._template = self._template or insides.connection_like(self._oslo)
        connection = self._template.clone()
        tries = len(connection.alt)
        return connection.ensure_connection(max_retries=tries, interval_start=0, interval_step=0)

    def _call(
        self,
        address: Address,
        context: dict[str, Any],
        method: str,
        arguments: Mapping[str, Any],
        timeout: float,
    ) -> Any:
        self._refuse_if_frozen()
        if not self._has_called:
            # A first call would wait for an absent broker forever, and a cast does not.
            self._probe()
            self._has_called = True
        client = self._client.prepare(exchange=self._exchange, timeout=timeout, **address._asdict())
        # Fail at once, not after the timeout, if no server has ever joined the topic.
        client.transport_options = oslo_messaging.TransportOptions(at_least_once=True)
        calling = _in_a_thread(
            lambda: _reconnecting(client, lambda each: each.call(context, method, **arguments))
        )
        deadline = time.monotonic() + timeout
        while not wait([calling], _PATIENCE_SECONDS).done:
            # A slow server is waited for, and a frozen broker is not.
            self._probe()
            if time.monotonic() > deadline + _PATIENCE_SECONDS:
                raise oslo_messaging.MessagingTimeout(method)
        return calling.result()

    def _cast(
        self, address: Address, context: dict[str, Any], method: str, arguments: Mapping[str, Any]
    ) -> None:
        self._refuse_if_frozen()
        client = self._client.prepare(exchange=self._exchange, **address._asdict())

        patience = _PATIENCE_SECONDS + size_of(dict(arguments)) / _BYTES_PER_SECOND
        given_up_at = time.monotonic() + patience

        def cast(client: Any) -> None:
            client.cast(context, method, **arguments)

        def cast_twice() -> None:
            try:
                _reconnecting(client, cast)
            except oslo_messaging.MessageDeliveryFailure as error:
                if _TOO_LARGE.search(str(error)) or time.monotonic() > given_up_at:
                    raise
                # The connection was stale, or the topic's exchange left with its last listener.
                # The library's own retry would sleep first.
                _reconnecting(client, cast)

        casting = _in_a_thread(cast_twice)
        if not wait([casting], patience).done:
            self._stuck = casting
            self._refuse_if_frozen()
        casting.result()

    def _refuse_if_frozen(self) -> None:
        """It also keeps later messages from overtaking the one that is stuck."""
        if self._stuck is not None and not self._stuck.done():
            raise TimeoutError("the broker does not answer; it may be frozen, or out of memory")

    def _probe(self) -> None:
        self._cast(_UNHEARD, {}, "probe", {})

    def _let_listeners_rejoin(self) -> None:
        """A restarted broker drops casts until listeners, whose retries back off, are back."""
        if since := self._failing_since:
            self._probe()
            now = time.monotonic()
            self._quiet_until = now + min(3 + (now - since) / 2, _LONGEST_QUIET)
            self._failing_since = None
        if (seconds := self._quiet_until - time.monotonic()) > 0:
            time.sleep(seconds)


def _reconnecting(client: Any, send: Callable[[Any], Any]) -> Any:
    """Two refusals by the broker leave a pooled connection closed, and only a retry reopens it."""
    try:
        return send(client)
    except oslo_messaging.MessageDeliveryFailure as error:
        if "connection already closed" not in str(error):
            raise
        return send(client.prepare(retry=1))


def _in_a_thread(work: Callable[[], Any]) -> Future[Any]:
    future: Future[Any] = Future()

    def run() -> None:
        try:
            future.set_result(work())
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=run, name="bus send", daemon=True).start()
    return future


def _explain(what: str, error: Exception) -> ApiError:
    if sizes := _TOO_LARGE.search(str(error)):
        return MessageTooLarge(
            f"Cannot send {what}: the message is too large, with a size of {sizes[1]} bytes where "
            f"the broker's max_message_size is {sizes[2]}. Shrink the resource, or raise that."
        )
    return ServiceUnavailable(
        f"Cannot send {what}: {error}. Check the broker and [DEFAULT] transport_url."
    )


def _connect(conf: cfg.ConfigOpts) -> Any:
    try:
        transport = oslo_messaging.get_rpc_transport(conf)
    except cfg.Error as error:
        raise ConfigError(f"[oslo_messaging_rabbit] {error}") from None
    except (oslo_messaging.MessagingException, ValueError):
        # Their message would show the password.
        raise ConfigError(
            "[DEFAULT] transport_url: it must look like rabbit://USER:PASSWORD@HOST:5672/"
        ) from None
    if "oslo_messaging_rabbit" in conf:
        # Notice a broker's return within seconds, not half a minute.
        conf.set_default("rabbit_interval_max", 3, group="oslo_messaging_rabbit")
        if conf.oslo_messaging_rabbit.use_queue_manager:
            # The library looks for the folder in the process's configuration, not in this one.
            lockutils.set_defaults(conf.oslo_concurrency.lock_path)
    return transport
