"""Place the cards, and route the links. Graphviz gets only sizes, and never a user's text."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import pygraphviz

from .cards import Card, Link

Point = tuple[float, float]

#: More lines than this above or below a card are left out. The cards name each other anyway.
_MAX_LINES = 6
_GAP, _MIN_WIDTH = 20, 1100
_INCH = 72


@dataclass(frozen=True)
class Block:
    """Cards that are linked to each other, or one alone."""

    width: float
    height: float
    #: Each card's top left corner.
    corners: Mapping[Card, Point]
    #: A start, and then three points for each Bézier curve.
    curves: Mapping[Link, Sequence[Point]] = field(default_factory=dict)


def blocks(sizes: Mapping[Card, Point], links: Sequence[Link] = ()) -> list[Block]:
    """External networks come first, then routers with their networks, and then the rest."""
    below, above = Counter(link.upper for link in links), Counter(link.lower for link in links)
    links_of: dict[Card, list[Link]] = defaultdict(list)
    for link in links:
        if max(below[link.upper], above[link.lower]) <= _MAX_LINES:
            links_of[link.upper].append(link)
            links_of[link.lower].append(link)
    cards = sorted(
        sizes, key=lambda c: (c.item.role != "external network", c.item.kind != "router")
    )
    found = []
    for linked in _connected(cards, links_of):
        own = [link for card in linked for link in links_of[card] if link.upper is card]
        alone = Block(*sizes[linked[0]], {linked[0]: (0, 0)})
        found.append(_ranked({card: sizes[card] for card in linked}, own) if own else alone)
    return found


def shelves(placed: Sequence[Block], width: float = 0) -> list[tuple[Block, Point]]:
    """The blocks with their corners: in rows, of this width or of one that suits a screen."""
    side = math.sqrt(sum(block.width * block.height for block in placed))
    least = max(width, _MIN_WIDTH, *(block.width for block in placed))
    # Wide blocks can leave half of each row empty, and then a wider page is a smaller one.
    tries = (_in_rows(placed, max(least, factor * side)) for factor in (1.3, 1.6, 1.9))
    return min(tries, key=_longer_side)


def _longer_side(corners: Sequence[tuple[Block, Point]]) -> float:
    """Measured against a screen, which is half as wide again as it is high."""
    sides = (max(x + block.width, 1.5 * (y + block.height)) for block, (x, y) in corners)
    return max(sides, default=0)


def _in_rows(placed: Sequence[Block], width: float) -> list[tuple[Block, Point]]:
    corners, x, y, bottom = [], 0.0, 0.0, 0.0
    for block in placed:
        if x + block.width > width:
            x, y = 0, bottom
        corners.append((block, (x, y)))
        gap = _GAP * (2 if block.curves else 1)
        x, bottom = x + block.width + gap, max(bottom, y + block.height + gap)
    return corners


def _connected(cards: Sequence[Card], links_of: Mapping[Card, list[Link]]) -> Iterator[list[Card]]:
    seen: set[Card] = set()
    for first in cards:
        if first in seen:
            continue
        seen.add(first)
        linked = [first]
        for card in linked:
            for link in links_of.get(card, ()):
                other = link.lower if link.upper is card else link.upper
                if other not in seen:
                    seen.add(other)
                    linked.append(other)
        yield linked


def _ranked(sizes: Mapping[Card, Point], links: Sequence[Link]) -> Block:
    """External networks, below them their routers, and below those their networks."""
    graph = pygraphviz.AGraph(directed=True, strict=False)
    graph.graph_attr.update(nodesep=_GAP / _INCH)
    graph.node_attr.update(shape="box", fixedsize="true", label="")
    graph.edge_attr.update(dir="none")
    numbers = {card: number for number, card in enumerate(sizes)}
    for card, (width, height) in sizes.items():
        graph.add_node(numbers[card], width=width / _INCH, height=height / _INCH)
    for key, link in enumerate(links):
        graph.add_edge(numbers[link.upper], numbers[link.lower], str(key))
    graph.layout(prog="dot")
    left, bottom, right, top = map(float, graph.graph_attr["bb"].split(","))

    def point(text: str) -> Point:
        x, y = map(float, text.split(","))
        return x - left, top - y

    corners, curves = {}, {}
    for card, (width, height) in sizes.items():
        x, y = point(graph.get_node(numbers[card]).attr["pos"])
        corners[card] = x - width / 2, y - height / 2
    for key, link in enumerate(links):
        edge = graph.get_edge(numbers[link.upper], numbers[link.lower], str(key))
        curves[link] = [point(each) for each in edge.attr["pos"].split()]
    return Block(right - left, top - bottom, corners, curves)
