"""How many resources of each kind a project may have.

Usage is counted, under a lock, when it matters; so there is no tally that could drift.
"""

import functools
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

import sqlalchemy as sa
from oslo_config import cfg

from ml2core.api import Conflict
from ml2core.config.authentication import authenticates
from ml2core.config.options import DEFAULT_QUOTAS
from ml2core.db.locks import QUOTAS
from ml2core.db.tables import quotas
from ml2core.db.transaction import Transaction

from .catalogue import Catalogue
from .kind import Kind

UNLIMITED = -1
_PROJECTS = sa.bindparam("projects", expanding=True, type_=sa.String)
_LIMITS = sa.select(quotas).where(quotas.c.project_id.in_(_PROJECTS))
#: By project, the limits that have been set for it.
OwnLimits = dict[str, dict[str, int]]


@dataclass(frozen=True)
class Charge:
    """What a write adds to projects that have a limit."""

    kind: str
    by_project: dict[str, int]


class Quotas:
    def __init__(self, conf: cfg.ConfigOpts, kinds: Catalogue) -> None:
        self._conf, self._kinds = conf, kinds

    @functools.cached_property
    def defaults(self) -> dict[str, int]:
        """Each quota's limit for a project that has none of its own."""
        further = [name for kind in self._kinds.values() for name in kind.resource.quotas]
        return {name: self._default(name) for name in (*self._counts, *further)}

    @functools.cached_property
    def _counts(self) -> dict[str, sa.Executable]:
        """For each kind that is counted: its usage and its own limit, by project."""
        counts: dict[str, sa.Executable] = {}
        for kind in self._kinds.values():
            if "project_id" in kind.table.c:
                owner = kind.table.c.project_id
                own = sa.select(quotas.c.maximum).where(
                    quotas.c.project_id == owner, quotas.c.resource == kind.name
                )
                rows = sa.select(owner, sa.func.count(), own.scalar_subquery())
                counts[kind.name] = rows.where(owner.in_(_PROJECTS)).group_by(owner)
        return counts

    def _default(self, name: str) -> int:
        options = self._conf.quotas
        if f"quota_{name}" in options and options[f"quota_{name}"] is not None:
            return int(options[f"quota_{name}"])
        if name not in DEFAULT_QUOTAS:
            return int(options.default_quota)
        return DEFAULT_QUOTAS[name] if authenticates(self._conf) else UNLIMITED

    def limits(
        self, connection: sa.Connection, name: str, projects: Collection[str], known: OwnLimits
    ) -> dict[str, int]:
        """`known` gains what is read, so that a write reads a project's limits once."""
        if unread := [project for project in projects if project not in known]:
            known.update((project, {}) for project in unread)
            for row in connection.execute(_LIMITS, {"projects": unread}):
                known[row.project_id][row.resource] = row.maximum
        return {project: known[project].get(name, self.defaults[name]) for project in projects}

    def usage(self, connection: sa.Connection, name: str, project_id: str) -> int:
        if name not in self._counts:
            return 0
        row = connection.execute(self._counts[name], {"projects": [project_id]}).first()
        return row[1] if row else 0

    def charge(
        self, connection: sa.Connection, kind: Kind, owners: Sequence[str], known: OwnLimits
    ) -> list[Charge]:
        """For `check`, which decides. Only what could never fit is refused here."""
        if kind.name not in self._counts:
            return []
        wanted = Counter(owners)
        limits = self.limits(connection, kind.name, wanted, known)
        # What belongs to no project counts against none.
        limited = {owner: count for owner, count in wanted.items() if owner and limits[owner] >= 0}
        for owner, count in limited.items():
            if count > limits[owner]:
                raise _over_quota(
                    kind.name, self.usage(connection, kind.name, owner), limits[owner]
                )
        return [Charge(kind.name, limited)] if limited else []

    def check(self, tx: Transaction, charges: Sequence[Charge]) -> None:
        """Once the write's rows are there. The limits are read again, under the lock."""
        lock(tx, (project for charge in charges for project in charge.by_project))
        for charge in charges:
            values = {"projects": list(charge.by_project)}
            for project, used, own in tx.connection.execute(self._counts[charge.kind], values):
                limit = self.defaults[charge.kind] if own is None else own
                if 0 <= limit < used:
                    raise _over_quota(charge.kind, used - charge.by_project[project], limit)


def lock(tx: Transaction, projects: Iterable[str]) -> None:
    tx.locks.take_names(QUOTAS, (f"quota/{project}"[:255] for project in projects))


def _over_quota(kind: str, used: int, limit: int) -> Conflict:
    return Conflict(
        f"Quota exceeded for resources: ['{kind}']. The project has {used} and may have {limit}; "
        "delete some, or have the quota raised.",
        error_type="OverQuota",
    )
