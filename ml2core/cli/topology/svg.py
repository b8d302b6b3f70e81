"""Draw a picture as SVG. The font is monospaced, so that a text's width is known without it."""

import math
from collections.abc import Mapping, Sequence
from importlib.resources import files
from xml.etree.ElementTree import Element, SubElement, tostring

from rich.cells import cell_len, set_cell_size
from rich.console import Console
from rich.text import Text

from ..command import printable
from . import layout
from .cards import Card, Item, Picture

_LETTER, _TITLE_LETTER, _LINE = 7.25, 8.5, 18
_PADDING, _INDENT, _HEAD, _MARGIN = 12, 16, 30, 28
#: In letters: the longest name or address, and the least room for a reason.
_CELL, _REASON = 28, 44
_MAX_LINES = 4


def document(picture: Picture) -> str:
    return tostring(draw(picture)[0], encoding="unicode", xml_declaration=True) + "\n"


def add(parent: Element, tag: str, style: str = "", text: str = "", **values: object) -> Element:
    """All text enters a file here."""
    attributes = {k: f"{v:.1f}" if isinstance(v, float) else str(v) for k, v in values.items()}
    element = SubElement(parent, tag, attributes | ({"class": style} if style else {}))
    element.text = printable(text)
    return element


def draw(picture: Picture) -> tuple[Element, list[tuple[Item, str]]]:
    """The picture, and each item with the id of the shape that stands for it."""
    root = Element("svg", xmlns="http://www.w3.org/2000/svg", role="img")
    add(root, "title", text=picture.title)
    SubElement(root, "style").text = files(__package__).joinpath("picture.css").read_text()
    add(root, "rect", "paper", width="100%", height="100%")
    heading = _cut(picture.title, 60)
    add(root, "text", "heading", heading, x=_MARGIN, y=_MARGIN + 12)
    add(root, "text", "faint", picture.summary, x=_MARGIN, y=_MARGIN + 34)

    shapes: list[tuple[Item, str]] = []
    faces = {card: _Face(card, shapes) for card in (*picture.cards, *picture.hosts)}
    linked = layout.blocks({card: faces[card].size for card in picture.cards}, picture.links)
    right, bottom = _place(root, layout.shelves(linked), faces, _MARGIN + 58)
    if picture.hosts:
        add(root, "text", "heading", "Hosts", x=_MARGIN, y=bottom + 44)
        hosts = layout.blocks({card: faces[card].size for card in picture.hosts})
        edge, bottom = _place(root, layout.shelves(hosts, right), faces, bottom + 60)
        right = max(right, edge)

    words = max(cell_len(heading) * 11, len(picture.summary) * _LETTER)
    width, height = math.ceil(max(right, words)) + 2 * _MARGIN, math.ceil(bottom) + _MARGIN
    root.attrib.update(width=str(width), height=str(height), viewBox=f"0 0 {width} {height}")
    return root, shapes


def _place(
    root: Element,
    blocks: Sequence[tuple[layout.Block, layout.Point]],
    faces: Mapping[Card, "_Face"],
    top: float,
) -> layout.Point:
    """Returns how wide they are, and where they end."""
    right, bottom = 0.0, top
    for block, (left, down) in blocks:
        group = add(root, "g", transform=f"translate({_MARGIN + left:.0f} {top + down:.0f})")
        for link, points in block.curves.items():
            start, *rest = (f"{x:.1f},{y:.1f}" for x, y in points)
            add(group, "path", "link" + " down" * link.is_down, d=f"M{start}C{' '.join(rest)}")
        for card, (x, y) in block.corners.items():
            faces[card].element.set("transform", f"translate({x:.0f} {y:.0f})")
            group.append(faces[card].element)
        right, bottom = max(right, left + block.width), max(bottom, top + down + block.height)
    return right, bottom


class _Face:
    """One card, drawn from the top down with its corner at 0,0."""

    def __init__(self, card: Card, shapes: list[tuple[Item, str]]) -> None:
        item, self._shapes = card.item, shapes
        name, facts = _cut(item.name, _CELL), " · ".join(item.facts)
        tag = "DOWN" if item.fault else item.role
        rows = [[_cut(cell, _CELL) for cell in row.cells] for row in card.rows]
        columns = [
            max(cell_len(cells[i]) for cells in rows if i < len(cells)) + 2
            for i in range(max(map(len, rows), default=0))
        ]
        reasons = filter(None, [item.fault, card.warning, *(row.fault for row in card.rows)])
        longest = max(map(len, (facts, *reasons)))
        letters = max(sum(columns) - 2, min(longest, _REASON), 18)
        title = cell_len(name) * _TITLE_LETTER + (len(tag) + 2) * _LETTER
        self._width = max(letters * _LETTER + _INDENT, title) + 2 * _PADDING

        self.element = Element("g", {"class": f"card {item.role}" + " down" * bool(item.fault)})
        frame = add(self.element, "rect", "frame", width=self._width, rx=8)
        head = self._shape([item], card.unlisted)
        add(
            head, "path", "head", d=f"M0,{_HEAD}V8q0,-8 8,-8H{self._width - 8:.1f}q8,0 8,8V{_HEAD}z"
        )
        add(head, "text", "name", name, x=_PADDING, y=20)
        add(head, "text", "tag", tag, x=self._width - _PADDING, y=20)
        self._y = _HEAD + 4.0
        self._paragraph(head, "faint", facts, _PADDING)
        self._paragraph(head, "reason", item.fault, _PADDING)
        self._paragraph(head, "warning", card.warning, _PADDING)
        if rows and self._y > _HEAD + 4:
            add(self.element, "path", "rule", d=f"M0,{self._y + 4}H{self._width:.1f}")
            self._y += 8
        for row, cells in zip(card.rows, rows, strict=True):
            self._row(self._shape(row.members), cells, columns, row.fault, len(row.members) > 1)
        self.size = self._width, self._y + 6
        frame.set("height", str(self.size[1]))

    def _shape(self, members: Sequence[Item], unlisted: Sequence[Item] = ()) -> Element:
        """A group of elements that stands for these items. Its tooltip names them all."""
        shape = add(self.element, "g", "shape", id=f"s{len(self._shapes)}")
        self._shapes += [(item, shape.attrib["id"]) for item in (*members, *unlisted)]
        lines = [
            [item.name, *(item.facts if len(members) > 1 else [item.description]), item.fault]
            for item in members
        ]
        SubElement(shape, "title").text = "\n".join(
            printable(" · ".join(filter(None, line))) for line in lines
        )
        return shape

    def _row(
        self,
        shape: Element,
        cells: Sequence[str],
        columns: Sequence[int],
        fault: str | None,
        is_group: bool,
    ) -> None:
        top, x = self._y, float(_PADDING + _INDENT)
        band = add(shape, "rect", "band" + " down" * bool(fault), x=1, y=top, width=self._width - 2)
        # A cross as well as red, for those who cannot tell red from green.
        mark = "m0,-4l8,8m0,-8l-8,8" if fault else "m0,0a4,4 0 1 0 8,0a4,4 0 1 0 -8,0"
        add(shape, "path", "cross" if fault else "dot", d=f"M{_PADDING},{top + 9}{mark}")
        for number, (cell, letters) in enumerate(zip(cells, columns, strict=False)):
            style = "faint" if number else "group" if is_group else ""
            if cell:
                add(shape, "text", style, cell, x=x, y=top + 13)
            x += letters * _LETTER
        self._y += _LINE
        self._paragraph(shape, "reason", fault, _PADDING + _INDENT)
        band.set("height", str(self._y - top))

    def _paragraph(self, parent: Element, style: str, text: str | None, x: float) -> None:
        if not text:
            return
        letters = round((self._width - x - _PADDING) / _LETTER)
        lines = [printable(text)]
        if cell_len(lines[0]) > letters:
            lines = [line.plain.rstrip() for line in Text(lines[0]).wrap(Console(), letters)]
        if len(lines) > _MAX_LINES:
            lines[_MAX_LINES - 1 :] = [_cut(" ".join(lines[_MAX_LINES - 1 :]), letters)]
        for line in lines:
            add(parent, "text", style, line, x=x, y=self._y + 13)
            self._y += _LINE


def _cut(text: str, letters: int) -> str:
    text = printable(text)
    return text if cell_len(text) <= letters else set_cell_size(text, letters - 1) + "…"
