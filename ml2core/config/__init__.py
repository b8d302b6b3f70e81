"""Read operators' ini files, and say what is wrong with them. `__all__` is public."""

from .commands import check as check
from .commands import sample as sample
from .loading import locate as locate
from .loading import location as location
from .loading import sections as sections
from .review import log_warnings as log_warnings
from .values import load, register

__all__ = ["load", "register"]
