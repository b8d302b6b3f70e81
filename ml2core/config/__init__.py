"""Read operators' ini files, and say what is wrong with them."""

from .loading import load, register

__all__ = ["load", "register"]
