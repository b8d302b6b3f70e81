"""One HTML file with the picture, and a list of everything in it that can be searched."""

import html
from importlib.resources import files
from string import Template
from xml.etree.ElementTree import Element, tostring

from ..command import printable
from .cards import Picture
from .svg import add, draw


def document(picture: Picture) -> str:
    drawing, shapes = draw(picture)
    listing = Element("ul", id="items")
    for item, shape in sorted(shapes, key=lambda each: not each[0].fault):
        entry = add(listing, "li", "down" if item.fault else "", tabindex=0)
        entry.set("data-shape", shape)
        add(entry, "b", text=item.name).tail = " "
        add(entry, "i", text=item.kind if item.role == item.name else item.role).tail = " "
        if item.fault:
            add(entry, "em", text=f"down: {item.fault}").tail = " "
        add(entry, "small", text=item.description)
    return Template(files(__package__).joinpath("page.html").read_text("utf-8")).substitute(
        title=html.escape(printable(picture.title)),
        picture=tostring(drawing, encoding="unicode"),
        items=tostring(listing, encoding="unicode", method="html"),
    )
