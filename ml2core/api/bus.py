"""The message bus, as a driver sees it."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any, Protocol

from .changes import Change
from .contexts import RequestContext, ResourceDict
from .feeds import Feed

#: Offered under its own name, and called with the sender's context and the arguments by name.
RpcMethod = Callable[..., Any]


class Listener(Protocol):
    """Receives messages in the background, until it is stopped."""

    def wait_ready(self, timeout: float) -> bool:
        """Wait until the listener is receiving. False if the broker has not been reached in that
        time.
        """

    def catch_up(self) -> None:
        """Have `on_connect` run again, soon."""

    def stop(self) -> None:
        """Stop receiving."""


class Subscriber(Protocol):
    def set_keys(self, keys: Collection[str]) -> Callable[[], None]:
        """Receive for these keys alone. The result waits until it does, or raises.

        The keys are forgotten when the broker is lost.
        """

    def stop(self) -> None:
        """Stop receiving."""


class Bus(Protocol):
    """The message bus, for calls and casts between the server and agents.

    If the broker is down, sending raises `ServiceUnavailable`, and receiving resumes when it is
    back.
    """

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
        """Call one server of the topic, or the one on `host`, and return its answer. If it raises
        an `ApiError`, so does this.
        """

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
        """Send a message that needs no answer to one listener of the topic, to the one on `host`,
        or with `fanout` to all.

        Listeners on one host take turns, unless the cast has both `host` and `fanout`.
        """

    def serve(
        self,
        topic: str,
        methods: Sequence[RpcMethod],
        *,
        version: str = "1.0",
        namespace: str | None = None,
    ) -> None:
        """Answer calls, several at once. The methods join those already served on the topic."""

    def intercept(self, topic: str, name: str, wrapper: RpcMethod) -> None:
        """Answer a served method's calls with `wrapper(method, context, **arguments)`."""

    def listen(
        self,
        topic: str,
        methods: Sequence[RpcMethod],
        *,
        version: str = "1.0",
        host: str | None = None,
        on_connect: Callable[[], object] | None = None,
    ) -> Listener:
        """Receive fanout casts, and those for `host` (by default this one), one at a time.

        Messages sent while the listener was disconnected are lost. So `on_connect` runs each time
        that it has joined the bus, and again until it returns. No message is handled meanwhile.
        """

    def subscribe(
        self,
        topic: str,
        receive: Callable[[Mapping[str, Any]], object],
        on_return: Callable[[], object],
    ) -> Subscriber:
        """Pass `receive` the arguments of each cast whose `host` is one of a changing set of keys.

        Every subscriber that has the key gets the cast. `on_return` runs after each outage of the
        broker. Neither may block. Feeds are built on this, and also deal with messages that are
        lost.
        """

    def is_heard(self, topic_prefix: str) -> bool:
        """False if no one can be listening on this topic, so that a message can be skipped."""


class Producer(Protocol):
    """Offers agents feeds, and versioned objects such as `ml2core.rpc.callbacks.Resource`s."""

    def add_feed(self, feed: Feed) -> None:
        """Offer agents tables to follow. Unlike a push, a change reaches only those who do."""

    def touch(self, feed: str, items: Iterable[tuple[str, str]]) -> None:
        """Read and send these items of a feed, given by key and name. Use it when no `Change`
        covers them.

        It is written to the journal, in the transaction if one is open.
        """

    def register_resource_class(self, cls: Any) -> None:
        """Add a resource type, named after its class."""

    def publish(
        self,
        resource_type: str,
        kind: str,
        convert: Callable[[ResourceDict], ResourceDict] = dict,
        complete: Callable[[list[ResourceDict]], object] | None = None,
    ) -> None:
        """Push every change of a kind that the server stores, such as "port", and answer pulls.

        `convert` turns what the API shows into the object's document. `complete` adds, in place
        and for a whole reply at once, what only pulls carry.
        """

    def republish(self, kind: str, affected: Callable[[Change], Iterable[str]]) -> None:
        """Also push a published kind when something else changes what its objects carry.

        `affected` gives the ids to push for a change. It is called inside the transaction.
        """

    def add_consumers(self, versions: Callable[[], Iterable[Mapping[str, str]]]) -> None:
        """Push also for agents that report elsewhere than to this server's registry.

        `versions` gives, for each such agent, the version that it has of each type of object.
        """

    def provide(
        self,
        callback: Callable[..., Any],
        resource_type: str,
        *,
        bulk: Callable[..., Iterable[Any]] | None = None,
    ) -> None:
        """Answer pulls: `callback(resource_type, resource_id, context=...)` returns it or None.

        `bulk(resource_type, filters, context=...)` returns all that match. Without it, a bulk
        pull can only name ids.
        """

    def unprovide(self, callback: Callable[..., Any], resource_type: str) -> None: ...

    def push(
        self, resources: Sequence[Any], event_type: str, context: RequestContext | None = None
    ) -> None:
        """Tell agents, in their own versions, that these were "created", "updated" or "deleted".

        The push is written to the journal, in the transaction if one is open, and sent in the
        background after the commit.
        """
