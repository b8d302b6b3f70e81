"""Read operators' ini files, and say what is wrong with them."""

from .commands import check, sample
from .loading import locate, location, sections
from .review import log_warnings
from .values import load, register

__all__ = ["check", "load", "locate", "location", "log_warnings", "register", "sample", "sections"]
