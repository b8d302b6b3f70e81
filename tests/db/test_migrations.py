import pkgutil
from importlib import import_module

from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

import ml2core
from ml2core.db import tables


def test_the_migrations_make_the_tables_that_the_code_declares(start, database_url):
    cloud = start()
    for module in pkgutil.walk_packages(ml2core.__path__, "ml2core."):
        if module.name.endswith(".tables"):
            import_module(module.name)
    with cloud._server.database.engine.connect() as connection:
        assert compare_metadata(MigrationContext.configure(connection), tables.metadata) == []
