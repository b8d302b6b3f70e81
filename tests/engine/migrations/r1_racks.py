"""The racks' tables."""

from alembic import op

from ml2core.api.tables import create_tables
from tests.engine.racks import metadata

revision = "1"
down_revision = None


def upgrade():
    create_tables(op.get_bind(), *metadata.sorted_tables)
