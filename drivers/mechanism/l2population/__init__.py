"""Tell agents which MAC and IP addresses sit behind which tunnel endpoint."""

from .driver import L2populationMechanismDriver
from .sources import FdbSource

__all__ = ["FdbSource", "L2populationMechanismDriver"]
