"""The service that tells billing, audit and Designate what clients have done."""

import uuid
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from typing import Any

from oslo_config import cfg

from ml2core.api import Change, Recipient, ServicePlugin, Write

_KIND = "notification"

_OPTIONS = [
    cfg.MultiStrOpt(
        "driver",
        default=["noop"],
        deprecated_opts=[cfg.DeprecatedOpt("notification_driver", "DEFAULT")],
        help="How notifications are sent: messagingv2, messaging, log, or another of "
        "oslo.messaging's drivers. Repeat the line for several. With noop they are off.",
    ),
    cfg.ListOpt(
        "topics",
        default=["notifications"],
        deprecated_opts=[cfg.DeprecatedOpt("notification_topics", "DEFAULT")],
        help="Each topic gets every notification, in the queue TOPIC.info.",
    ),
    cfg.StrOpt(
        "transport_url",
        secret=True,
        help="The broker for notifications. Unset, it is [DEFAULT] transport_url.",
    ),
]


class NotificationService(ServicePlugin, Recipient):
    """Sends notifications such as port.create.end, through the journal."""

    name = "notifications"
    batch_size = 100
    options = {"oslo_messaging_notifications": _OPTIONS}

    def check_config(self, conf: cfg.ConfigOpts) -> None:
        drivers = sorted({*conf.oslo_messaging_notifications.driver} - {"", "noop"})
        self._is_on = bool(drivers)
        if self._is_on:
            # A server without notifications need not import oslo.messaging.
            from .sender import Sender

            self._sender = Sender(conf, drivers)

    def get_recipients(self) -> Sequence[Recipient]:
        return [self] if self._is_on else []

    def on_notification(
        self, write: Write, event_type: str, payload: Mapping[str, Any], ids: Sequence[str]
    ) -> None:
        if not self._is_on:
            return
        # The message is made here, so that a late or repeated one has the same id and time.
        publisher = "router" if event_type.startswith("l3_agent.") else "network"
        message_id = str(uuid.uuid4())
        message = {
            "message_id": message_id,
            "publisher_id": f"{publisher}.{self.core.conf.host}",
            "event_type": event_type,
            "priority": "INFO",
            "payload": payload,
            "timestamp": datetime.now(UTC).strftime("%Y-%m-%d %H:%M:%S.%f"),
        }
        # A call is about one resource. So each further one gets an empty call that queues behind
        # the message, and its own later notifications wait for that.
        first, *others = ids or [message_id]
        queue = {"queue": message_id} if others else {}
        calls: list[dict[str, Any]] = [{"id": first, "message": message}]
        calls += [{"id": other} for other in others]
        request = write.context.to_dict()
        for each in calls:
            # Not "create": undoing a create would cancel such a call, sent or not.
            change = Change(kind=_KIND, operation="request", current=each | queue, request=request)
            write.announce(change)

    def wants(self, change: Change) -> bool:
        return change.kind == _KIND

    def order_key(self, change: Change) -> str | None:
        return change.current.get("queue")

    def deliver(self, changes: Sequence[Change]) -> None:
        for change in changes:
            if message := change.current.get("message"):
                self._sender.send(change.context, message)
