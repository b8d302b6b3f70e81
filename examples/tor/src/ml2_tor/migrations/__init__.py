"""Alembic revisions, which `ml2 db upgrade` applies."""
