import pytest

from tests.databases import Sqlite

from .support import FURTHER_PLUGINS, SETTINGS


@pytest.fixture
def database(tmp_path, sqlite_template):
    """SQLite alone. test_databases.py repeats the tests that have SQL of their own."""
    return Sqlite(tmp_path, sqlite_template)


@pytest.fixture
def cloud(start):
    return start(SETTINGS)


@pytest.fixture
def full_cloud(database_url, start):
    return start(SETTINGS + FURTHER_PLUGINS)


@pytest.fixture
def network(cloud):
    cloud.subnet(network := cloud.network())
    return network
