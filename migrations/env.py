"""Alembic's entry point. `ml2core.db.schema` hands it the connection and the version table."""

from alembic import context

context.configure(**context.config.attributes)
context.run_migrations()
