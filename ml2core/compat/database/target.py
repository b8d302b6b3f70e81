"""Make sure that an import overwrites nothing."""

import os

import sqlalchemy as sa

from ml2core.api import ConfigError
from ml2core.db import tables
from ml2core.db.engine import describe
from ml2core.db.transaction import Transaction
from ml2core.server import Server

from .source import Source

#: Tables that have rows that no user created, by Neutron's tables that replace them. A server that
#: was started too early has registered agents, and a new database has four default rules.
_REPLACED = {"agents": "agents", "securitygroupdefaultrules": "default_security_group_rules"}


def check_empty(server: Server) -> None:
    url = server.database.engine.url
    if url.get_backend_name() == "sqlite" and not os.path.exists(url.database or ""):
        return
    filled = server.database.read(lambda tx: _filled(tx.connection))
    if "standardattributes" in filled:
        raise ConfigError(
            f"[database] connection is {describe(url)}, which is a database of Neutron's. Create "
            "an empty one, and name it in a --config-file that comes after neutron.conf."
        )
    if used := filled.difference(_REPLACED.values()):
        raise ConfigError(
            f"{describe(url)} is not empty: it has {', '.join(sorted(used))}. Name an empty "
            "database in [database] connection, or drop this one and create it again."
        )


def clear(tx: Transaction, source: Source) -> None:
    """Remove what an empty database may have, including pending calls to agents."""
    replaced = [ours for theirs, ours in _REPLACED.items() if theirs in source.tables]
    # A quota's room and a feed's version would not show the rows that are about to come.
    own = tables.journal, tables.holds, tables.pools, tables.quota_room, tables.feed_versions
    for name in (*replaced, *(table.name for table in own)):
        tx.connection.execute(sa.table(name).delete())


def _filled(connection: sa.Connection) -> set[str]:
    """The tables that have resources or quotas, also those of services that are turned off."""
    columns = sa.inspect(connection).get_multi_columns()
    names = {name for _, name in columns}
    if "standardattributes" in names:
        return names
    holders = {
        name for (_, name), own in columns.items() if any(c["name"] == "document" for c in own)
    }
    return {
        name
        for name in holders | (names & {tables.quotas.name})
        if connection.scalar(sa.select(1).select_from(sa.table(name)).limit(1))
    }
