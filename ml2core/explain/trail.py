"""The hops that a packet has taken so far."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from ml2core.api import Document

from .packet import End


@dataclass(frozen=True)
class Cure:
    #: The words that follow `openstack` in each command. No name that a user chose is in them.
    commands: Sequence[Sequence[object]] = ()
    #: What no command does, or what the commands do besides.
    advice: str = ""
    #: For commands that change the path: the resources as they would then be, each with its kind.
    supposed: Sequence[tuple[str, Document]] = ()
    #: Where the packet must then be sent.
    target: End | None = None


@dataclass(frozen=True)
class Hop:
    #: "request" or "reply".
    leg: str
    kind: str
    resource_id: str | None
    text: str
    #: Whether the packet stops here, if the hosts do as the database says.
    stops: bool = False
    #: Why that cannot be relied on.
    doubt: str | None = None
    cure: Cure = Cure()

    @property
    def passes(self) -> bool | None:
        return None if self.doubt else not self.stops


class DeadEnd(Exception):
    """The packet has nowhere to go. The trail's last hop says why."""


@dataclass
class Trail:
    """A filter that stops the packet does not end it, so that one answer lists every obstacle."""

    hops: list[Hop] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    leg: str = "request"
    #: Why the packet may have gone another way. No later obstacle is then certain.
    detour: str | None = None

    def passed(self, kind: str, at: Document | None, text: str, doubt: str | None = None) -> None:
        self.hops.append(Hop(self.leg, kind, at["id"] if at else None, text, doubt=doubt))

    def stopped(
        self,
        kind: str,
        at: Document | None,
        text: str,
        cure: Cure | None = None,
        doubt: str | None = None,
    ) -> None:
        place = at["id"] if at else None
        self.hops.append(
            Hop(self.leg, kind, place, text, True, doubt or self.detour, cure or Cure())
        )

    def ended(
        self,
        kind: str,
        at: Document | None,
        text: str,
        cure: Cure | None = None,
        doubt: str | None = None,
    ) -> DeadEnd:
        """Raise what it returns."""
        self.stopped(kind, at, text, cure, doubt)
        return DeadEnd()

    def lost(self, kind: str, at: Document | None, text: str, doubt: str) -> DeadEnd:
        """The packet goes where it cannot be followed. Raise what it returns."""
        self.passed(kind, at, text, doubt)
        return DeadEnd()

    def note(self, text: str) -> None:
        if text not in self.notes:
            self.notes.append(text)


def label(kind: str, resource: Document) -> str:
    """How a sentence names a resource. The quotes keep a name from reading as part of it."""
    return f"{kind} {resource['name']!r}" if resource.get("name") else f"{kind} {resource['id']}"
