"""What a picture shows: a card for each network, router and host, with rows for its parts."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

#: A card with more parts than this groups them.
MAX_ROWS = 12
_MAX_REASONS = 5


@dataclass(frozen=True)
class Item:
    """A network, a router, a host, a port or an agent."""

    kind: str
    id: str
    name: str
    #: The few that are drawn beside its name.
    facts: Sequence[str] = ()
    #: The rest, for its tooltip and for searches.
    details: Sequence[str] = ()
    #: Why it is down.
    fault: str | None = None
    #: What a group calls it, such as "VM port".
    role: str = ""
    host: str = ""

    @property
    def description(self) -> str:
        return " · ".join(filter(None, dict.fromkeys([*self.facts, *self.details, self.id])))


@dataclass(frozen=True)
class Row:
    """One part of a card, or a group of them."""

    cells: Sequence[str]
    members: Sequence[Item]
    fault: str | None = None


@dataclass(frozen=True, eq=False)
class Card:
    item: Item
    rows: Sequence[Row] = ()
    #: Parts that only the search shows.
    unlisted: Sequence[Item] = ()
    #: Something is wrong, though it still works.
    warning: str | None = None


@dataclass(frozen=True, eq=False)
class Link:
    """A router's port. A gateway leads down to its router, and an interface down from it."""

    upper: Card
    lower: Card
    is_down: bool


@dataclass(frozen=True)
class Picture:
    title: str
    #: The networks and the routers.
    cards: Sequence[Card]
    links: Sequence[Link]
    hosts: Sequence[Card]

    def items(self) -> Iterator[Item]:
        for card in (*self.cards, *self.hosts):
            yield card.item
            yield from (item for row in card.rows for item in row.members)
            yield from card.unlisted

    @property
    def summary(self) -> str:
        every = Counter(item.kind for item in self.items())
        if not every:
            return "There is nothing to draw: no network, router, port or host was found."
        down = Counter(item.kind for item in self.items() if item.fault)
        counts = (
            counted(every[kind], kind) + (f" ({down[kind]:,} down)" if down[kind] else "")
            for kind in ("network", "router", "port", "host")
        )
        return ", ".join(counts) + "."


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def rows_of(items: Sequence[Item]) -> list[Row]:
    """What is down comes first. Many are grouped: those by their reason, and the rest by role."""
    items = sorted(items, key=lambda item: (not item.fault, item.name, item.id))
    if len(items) <= MAX_ROWS:
        return [_row([item], item.fault) for item in items]
    by_fault: dict[str, list[Item]] = defaultdict(list)
    by_role: dict[str, list[Item]] = defaultdict(list)
    for item in items:
        (by_fault[item.fault] if item.fault else by_role[item.role]).append(item)
    faults = sorted(by_fault, key=lambda fault: -len(by_fault[fault]))
    if len(faults) > _MAX_REASONS + 1:
        rare = [item for fault in faults[_MAX_REASONS:] for item in by_fault[fault]]
        label = f"{len(faults) - _MAX_REASONS} other reasons, such as: {rare[0].fault}"
        by_fault[label], faults = rare, [*faults[:_MAX_REASONS], label]
    down = [_row(by_fault[fault], fault) for fault in faults]
    return down + [_row(members, None) for _, members in sorted(by_role.items())]


def _row(members: Sequence[Item], fault: str | None) -> Row:
    first = members[0]
    if len(members) == 1:
        return Row([first.name, *first.facts], members, fault)
    noun = first.role if all(each.role == first.role for each in members) else first.kind
    hosts = {each.host for each in members if each.host}
    where = counted(len(hosts), "host") if len(hosts) > 1 else "".join(hosts)
    return Row([counted(len(members), noun), "", where], members, fault)
