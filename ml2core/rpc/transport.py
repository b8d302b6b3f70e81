"""What carries the bus's messages: a broker, or the process itself."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, Protocol

from ml2core.api import ServiceUnavailable, Subscriber

#: Given the arguments of a cast.
Receive = Callable[[Mapping[str, Any]], object]


class Address(NamedTuple):
    """The fields have the names that they have in oslo.messaging's `Target`."""

    topic: str
    server: str | None = None
    version: str = "1.0"
    fanout: bool = False
    namespace: str | None = None


class Membership(Protocol):
    """One receiver's place on a topic."""

    def has_rejoined(self) -> bool:
        """Whether it has come back since the last call, and so may have lost messages."""

    def leave(self) -> None: ...


class Transport(Protocol):
    def send(
        self,
        address: Address,
        context: dict[str, Any],
        method: str,
        arguments: Mapping[str, Any],
        timeout: float | None,
    ) -> Any:
        """A call if there is a timeout, otherwise a cast. It raises only `ApiError`s."""

    def join(self, address: Address, endpoints: list[Any], threads: int) -> Membership:
        """Hand messages to oslo.messaging endpoints, whose list may grow later."""

    def subscribe(
        self, topic: str, receive: Receive, on_return: Callable[[], object]
    ) -> Subscriber:
        """See `Bus.subscribe`."""

    def close(self) -> None: ...


def unanswered(method: str, address: Address) -> ServiceUnavailable:
    return ServiceUnavailable(
        f"Nobody answered {method} on {address.topic}. "
        "Is `ml2 serve` running, with the same transport_url?"
    )
