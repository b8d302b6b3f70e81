"""Carry an answer of any size: a large one goes in parts, as casts to the host that asked.

A caller offers this in the call's context. One that does not gets its answer whole.
"""

import base64
import contextlib
import threading
import uuid
import zlib
from collections.abc import Iterator
from typing import Any

from oslo_serialization import jsonutils

from ml2core.api import RequestContext, ServiceUnavailable

from .arguments import checked
from .sizes import MESSAGE_BYTES, size_of
from .transport import Address, Transport

_OFFER = "ml2core_answer_to"
# The only key of an answer that came in parts. Its value is their number.
_PARTS = "ml2core.parts"


def topic_of(host: str) -> str:
    return f"ml2core-answers.{host}"


def send_if_large(transport: Transport, context: dict[str, Any], answer: Any) -> Any:
    """The server's end. Returns what to reply."""
    if _OFFER not in context or size_of(answer) <= MESSAGE_BYTES:
        return answer
    host, call_id = checked(_OFFER, context[_OFFER], tuple[str, str])
    text = base64.b64encode(zlib.compress(jsonutils.dump_as_bytes(answer), level=1)).decode()
    parts = [text[at : at + MESSAGE_BYTES] for at in range(0, len(text), MESSAGE_BYTES)]
    for number, part in enumerate(parts):
        arguments = {"call_id": call_id, "number": number, "text": part}
        transport.send(Address(topic_of(host), fanout=True), {}, "take_part", arguments, None)
    return {_PARTS: len(parts)}


class Collector:
    """The caller's end. `take_part` must listen on the host's topic."""

    def __init__(self, host: str) -> None:
        self._host = host
        self._arrived = threading.Condition()
        # By call, then by number.
        self._parts: dict[str, dict[int, str]] = {}

    def take_part(self, context: RequestContext, call_id: str, number: int, text: str) -> None:
        with self._arrived:
            if call_id in self._parts:
                self._parts[call_id][number] = text
                self._arrived.notify_all()

    @contextlib.contextmanager
    def offer(self) -> Iterator[dict[str, Any]]:
        """What to add to one call's context."""
        call_id = uuid.uuid4().hex
        self._parts[call_id] = {}
        try:
            yield {_OFFER: [self._host, call_id]}
        finally:
            with self._arrived:
                del self._parts[call_id]

    def whole(self, offer: dict[str, Any], reply: Any, timeout: float) -> Any:
        """The answer that a reply is, or stands for."""
        if not isinstance(reply, dict) or reply.keys() != {_PARTS}:
            return reply
        parts, count = self._parts[offer[_OFFER][1]], reply[_PARTS]
        with self._arrived:
            if not self._arrived.wait_for(lambda: len(parts) == count, timeout):
                raise ServiceUnavailable(f"Only {len(parts)} of an answer's {count} parts arrived.")
        text = "".join(parts[number] for number in range(count))
        return jsonutils.loads(zlib.decompress(base64.b64decode(text)))
