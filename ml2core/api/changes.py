"""A committed change, and the recipients that must be told of it."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from typing import Any, Literal

import msgspec

from .contexts import ActivePort, RequestContext, ResourceDict
from .shapes import BindingLevel, Segment

Operation = Literal["create", "update", "delete", "refresh", "request", "finish"]


class Change(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """A resource's create, update or delete, as extensions and the journal's recipients see it.

    Its JSON is in the database, so a field may be added only with a default.
    """

    kind: str
    operation: Operation
    #: As the API shows it; for a delete, the last state.
    current: ResourceDict
    original: ResourceDict | None = None
    #: The fields of the `RequestContext`.
    request: dict[str, Any]
    #: What the resource has begun to refer to: each id with its kind.
    needs: dict[str, str] = {}
    #: The ids that it referred to before.
    had: list[str] = []
    #: A subnet's or a port's network.
    network: ResourceDict | None = None
    #: The static segments of that network, or of the network itself.
    segments: list[Segment] = []
    levels: list[BindingLevel] = []
    original_levels: list[BindingLevel] = []
    #: A port's, as `stored.bindings_of` has them; and those before an update.
    inactive_bindings: list[dict[str, Any]] = []
    original_inactive_bindings: list[dict[str, Any]] = []
    #: It only reflects another change, as a network lists a new subnet. No driver's hook fires.
    derived: bool = False
    #: Only for a network's refresh, which only mechanism drivers get. See `HostContext`.
    host: str = ""
    original_agent: ResourceDict | None = None
    original_ports: list[ActivePort] = []

    @property
    def context(self) -> RequestContext:
        return RequestContext(**{**self.request, "roles": tuple(self.request["roles"])})

    def alters(self, *keys: str) -> bool:
        """Whether it is an update that gives one of these attributes another value."""
        before = self.original
        return before is not None and any(self.current[key] != before[key] for key in keys)

    @property
    def network_id(self) -> str | None:
        if self.kind == "network":
            return str(self.current["id"])
        return self.network["id"] if self.network else None


class BadChange(Exception):
    """One change of a batch is at fault. They are delivered singly, so that it fails alone."""


class Recipient(ABC):
    """Whom the journal delivers to: a mechanism driver, the message bus, a service plugin."""

    #: Stored with each call, and shown by `ml2 journal list`.
    name: str
    #: Served in the background; never delays a request, undoes a create or holds an id.
    deferred: bool = True
    #: The most changes in one `deliver`. They succeed or fail together, but see `BadChange`.
    batch_size: int = 1

    #: The kinds of resource whose changes it gets in dependency order: a resource after those that
    #: it refers to, and a delete after the resources that referred to it.
    ordered_kinds: Collection[str] = ()
    #: Whether a resync replays those kinds to it.
    needs_replay: bool = True

    @abstractmethod
    def wants(self, change: Change) -> bool:
        """Asked inside the transaction."""

    def follows(self, kind: str) -> bool:
        """Whether it needs the updates of this kind that `Write.revise` could leave out.

        A security group with many rules has such an update when a rule is created or deleted.
        """
        return kind in self.ordered_kinds

    def order_key(self, change: Change) -> str | None:
        """Changes with the same key are delivered one at a time. Asked inside the transaction."""
        return None

    def keep_current(self) -> None:  # noqa: B027
        """Runs each second in every server process, to refresh what `wants` goes by."""

    @abstractmethod
    def deliver(self, changes: Sequence[Change]) -> None:
        """Raise to be called again later, or raise `PermanentFailure` to park the calls."""
