"""Send through oslo.messaging, and turn its failures into our errors."""

import time
from collections.abc import Mapping
from typing import Any

import oslo_messaging
from amqp.exceptions import AMQPError
from kombu.exceptions import KombuError
from oslo_config import cfg

from ml2core import api
from ml2core.api import ApiError, ConfigError, RequestContext, ServiceUnavailable

from . import errors
from .in_process import InProcessDriver

_UNREACHABLE = (oslo_messaging.MessagingException, AMQPError, KombuError, OSError)
_LONGEST_QUIET = 10.0
# For the errors whose classes only the server has.
_KINDS_BY_ENDING = (
    ("NotFound", api.NotFound),
    ("BadRequest", api.BadRequest),
    ("Unavailable", ServiceUnavailable),
)


class Transport:
    def __init__(self, conf: cfg.ConfigOpts) -> None:
        self.oslo = _connect(conf)
        self._client = oslo_messaging.get_rpc_client(self.oslo, oslo_messaging.Target(), retry=0)
        self._exchange = conf.control_exchange
        self._has_called = False
        self._failing_since: float | None = None
        self._quiet_until = 0.0

    def target(self, **address: Any) -> Any:
        return oslo_messaging.Target(exchange=self._exchange, **address)

    def send(
        self,
        context: RequestContext | None,
        method: str,
        arguments: Mapping[str, Any],
        timeout: float | None,
        **address: Any,
    ) -> Any:
        """A call if there is a timeout, otherwise a cast."""
        values = (context or RequestContext()).to_dict()
        client = self._client.prepare(exchange=self._exchange, **address)
        what = f"{method} on {address['topic']}"
        try:
            if timeout is None:
                self._let_listeners_rejoin()
                return _cast(client, values, method, arguments)
            if not self._has_called:
                # A first call would wait for an absent broker for ever, and a cast does not.
                self._probe()
                self._has_called = True
            # Fail at once, not after the timeout, if no server has ever joined the topic.
            client.transport_options = oslo_messaging.TransportOptions(at_least_once=True)
            return client.prepare(timeout=timeout).call(values, method, **arguments)
        except oslo_messaging.RemoteError as error:
            raise _rebuilt(error.exc_type, error.value) from None
        except (oslo_messaging.MessagingTimeout, oslo_messaging.MessageUndeliverable):
            raise ServiceUnavailable(
                f"Nobody answered {what}. Is `ml2 serve` running, with the same transport_url?"
            ) from None
        except _UNREACHABLE as error:
            if timeout is None:
                self._failing_since = self._failing_since or time.monotonic()
            raise ServiceUnavailable(
                f"Cannot send {what}: {error}. Check the broker and [DEFAULT] transport_url."
            ) from None

    def close(self) -> None:
        self.oslo.cleanup()

    def _probe(self) -> None:
        client = self._client.prepare(exchange=self._exchange, topic="ml2core-unheard")
        _cast(client, {}, "probe", {})

    def _let_listeners_rejoin(self) -> None:
        """A restarted broker drops casts until listeners, whose retries back off, are back."""
        if since := self._failing_since:
            self._probe()
            now = time.monotonic()
            self._quiet_until = now + min(3 + (now - since) / 2, _LONGEST_QUIET)
            self._failing_since = None
        if (seconds := self._quiet_until - time.monotonic()) > 0:
            time.sleep(seconds)


def _cast(client: Any, context: Any, method: str, arguments: Mapping[str, Any]) -> None:
    try:
        client.cast(context, method, **arguments)
    except oslo_messaging.MessageDeliveryFailure:
        # The connection was stale, or the topic's exchange left with its last listener. The
        # library's own retry would sleep first.
        client.cast(context, method, **arguments)


def _connect(conf: cfg.ConfigOpts) -> Any:
    if not conf.transport_url:
        return oslo_messaging.transport.RPCTransport(InProcessDriver(conf, None))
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
    return transport


def _rebuilt(name: str, message: str) -> ApiError:
    kind = getattr(errors, name, None) or getattr(api, name, None)
    if isinstance(kind, type) and issubclass(kind, ApiError):
        return kind(message)
    nearest = next((each for end, each in _KINDS_BY_ENDING if name.endswith(end)), ApiError)
    return nearest(message, error_type=name)
