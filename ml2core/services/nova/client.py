"""Nova's API for external events, reached by `[nova]`."""

import logging
from collections.abc import Sequence

from oslo_config import cfg

from ml2core.api import BadChange

from ..endpoint import Endpoint, Unreachable
from .events import Event

LOG = logging.getLogger(__name__)

_PATH = "/os-server-external-events"


class Client(Endpoint):
    def __init__(self, conf: cfg.ConfigOpts) -> None:
        super().__init__(conf, "nova", "compute")

    def send(self, events: Sequence[Event], request_id: str) -> None:
        """Returns once nothing would be gained by sending them again."""
        reply = self.request("POST", _PATH, json={"events": events}, global_request_id=request_id)
        status, answer = reply.status_code, f"{reply.status_code} {reply.text[:300]!r}"
        if status == 400 and len(events) == 1 and "badRequest" in reply.text:
            # If it were kept, it would block the port's later events forever.
            LOG.error("Nova refuses the event %s, which is dropped: %s", events[0], answer)
            return
        if status in (400, 500):
            raise BadChange(f"Nova answered {answer}")
        try:
            unused = [each for each in reply.json()["events"] if each["code"] != 200]
        except (ValueError, LookupError, TypeError):
            raise Unreachable(f"POST {reply.url} got {answer}") from None
        for each in unused:
            if each["code"] == 404 and each.get("name") == "network-vif-plugged":
                LOG.warning(
                    "Nova cannot find the VM of the event %s, which is dropped. If the VM exists, "
                    "give the account in [nova] the role admin.",
                    each,
                )
            else:
                # Its server is deleted (404), or has no host (422).
                LOG.info("Nova has no use for the event %s", each)
