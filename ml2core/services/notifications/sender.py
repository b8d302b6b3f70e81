"""Hand a notification to oslo.messaging, and learn whether the broker took it."""

from collections.abc import Sequence
from importlib import metadata
from typing import Any

import oslo_messaging
from oslo_concurrency import lockutils
from oslo_config import cfg

from ml2core.api import BadChange, ConfigError, RequestContext

_SECTION = "[oslo_messaging_notifications]"
#: The drivers that use the broker, each with the version of its envelope.
_ENVELOPES = {"messaging": 1.0, "messagingv2": 2.0}


class Sender:
    """Making one opens no connection."""

    def __init__(self, conf: cfg.ConfigOpts, drivers: Sequence[str]) -> None:
        installed = metadata.entry_points(group="oslo.messaging.notify.drivers")
        if unknown := [name for name in drivers if name not in installed.names]:
            raise ConfigError(
                f"{_SECTION} driver: there is no driver {unknown[0]!r}. Write one of "
                f"{', '.join(sorted(installed.names))} on each line."
            )
        self._topics = list(dict.fromkeys(conf.oslo_messaging_notifications.topics))
        self._envelopes = [_ENVELOPES[name] for name in drivers if name in _ENVELOPES]
        url = conf.oslo_messaging_notifications.transport_url or conf.transport_url
        if self._envelopes and not (url and self._topics):
            raise ConfigError(
                f"{_SECTION} driver needs a broker and a topic. Set topics, and transport_url "
                "here or in [DEFAULT]."
            )
        self._transport = _transport(conf, url) if url else None
        self._others = [
            installed[name].load()(conf, topics=self._topics, transport=self._transport)
            for name in drivers
            if name not in _ENVELOPES
        ]

    def send(self, asker: RequestContext, message: dict[str, Any]) -> None:
        """Raises unless the broker has taken it for every topic."""
        context = asker.to_dict() | {"user": asker.user_id, "project": asker.project_id}
        for version in self._envelopes:
            for topic in self._topics:
                self._publish(topic, context, message, version)
        for driver in self._others:
            driver.notify(context, message, message["priority"], 0)

    def _publish(
        self, topic: str, context: dict[str, Any], message: dict[str, Any], version: float
    ) -> None:
        transport: Any = self._transport
        target = oslo_messaging.Target(topic=f"{topic}.info")
        try:
            # The library's `Notifier` and drivers only log a failure, and the notification would
            # be lost. This is the method that they call; it adds keys to the message.
            transport._send_notification(target, context, dict(message), version, retry=1)
        except Exception as error:
            if "larger than" in str(error):
                raise BadChange(f"{error}. Raise the broker's max_message_size.") from None
            raise


def _transport(conf: cfg.ConfigOpts, url: str) -> Any:
    try:
        transport = oslo_messaging.get_notification_transport(conf, url)
    except cfg.Error as error:
        raise ConfigError(f"[oslo_messaging_rabbit] {error}") from None
    except (oslo_messaging.MessagingException, ValueError):
        # Their message would show the password.
        raise ConfigError(
            f"{_SECTION} transport_url: it must look like rabbit://USER:PASSWORD@HOST:5672/"
        ) from None
    if "oslo_messaging_rabbit" in conf and conf.oslo_messaging_rabbit.use_queue_manager:
        lockutils.set_defaults(conf.oslo_concurrency.lock_path)
    return transport
