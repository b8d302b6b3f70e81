"""Import a cloud from Neutron's database. `importing.py` has the steps.

To carry more, add a `Conversion` to `kinds`, or name a table in `leftovers.py`.
"""

from .importing import import_cloud, rehearse
from .report import Report

__all__ = ["Report", "import_cloud", "rehearse"]
