"""What every kind of driver has."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from os import PathLike
from typing import TYPE_CHECKING, ClassVar

from .core import Core
from .workers import Worker

if TYPE_CHECKING:
    from oslo_config import cfg


class Driver:
    """A driver is built with no arguments, given `core`, and then initialized."""

    #: The driver's options, by ini section. They are registered and checked before it starts.
    options: ClassVar[Mapping[str, Sequence[cfg.Opt]]] = {}
    #: A folder of alembic revisions for the driver's own tables, which `ml2 db upgrade` applies.
    migrations: ClassVar[str | PathLike[str] | None] = None

    core: Core

    def check_config(self, conf: cfg.ConfigOpts) -> None:
        """Raise `ConfigError` if options disagree. It opens no connection, and has no `core`."""

    def initialize(self) -> None:
        """Runs once in each server process, when the database is ready and before any hook."""

    def get_workers(self) -> Sequence[Worker]:
        """Background work. Each `ml2 serve` runs it once, however many API workers it has."""
        return ()
