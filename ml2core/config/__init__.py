"""Read operators' ini files, and say what is wrong with them."""

from .loading import location, sections
from .values import load, register

__all__ = ["load", "location", "register", "sections"]
