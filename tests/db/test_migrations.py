import json
import pkgutil
import shutil
import sys
from importlib import import_module

import pytest
import sqlalchemy as sa
from alembic import command
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

import ml2core
from ml2core.api import ConfigError, RequestContext
from ml2core.db.schema import History
from ml2core.testing import Cloud
from tests import all_tables
from tests.processes import run


def test_the_migrations_make_the_tables_that_the_code_declares(start, database_url):
    cloud = start()
    for module in pkgutil.walk_packages(ml2core.__path__, "ml2core."):
        if module.name.endswith(".tables"):
            import_module(module.name)
    with cloud._server.database.engine.connect() as connection:
        assert compare_metadata(MigrationContext.configure(connection), all_tables.metadata) == []


def migrate(connection, revision):
    config = History().alembic_config()
    config.attributes["connection"] = connection
    command.upgrade(config, revision)


def copy_as_revision_8(source, target):
    old = sa.MetaData()
    old.reflect(target)
    for name in ("agents", "networks", "subnetpools", "subnets"):
        for row in source.execute(all_tables.metadata.tables[name].select()).mappings():
            document = json.loads(row["document"])
            for key in ("_taken", "_versions_digest"):
                document.pop(key, None)
            kept = {key: row[key] for key in old.tables[name].c.keys()}  # noqa: SIM118
            target.execute(old.tables[name].insert(), kept | {"document": json.dumps(document)})


def test_an_upgrade_keeps_what_pools_have_given_and_agents_need(start, database_url, tmp_path):
    def draw(cloud):
        return cloud.create("subnet", network_id=network["id"], ip_version=6, subnetpool_id=pool)

    engine = sa.create_engine(database_url)
    with Cloud(tmp_path / "source") as source, engine.begin() as target:
        pool = source.create("subnetpool", name="p", prefixes=["2001:db8::/48"])["id"]
        network = source.network()
        drawn = [draw(source) for _ in range(4)]
        source.delete("subnet", drawn[2])
        for host, version in (("h1", "1.0"), ("h2", "1.1")):
            state = {"host": host, "agent_type": "a", "binary": "b", "topic": "t"}
            state["resource_versions"] = {"Port": version}
            source._server.plugin.agents.report_state(RequestContext(), state)
        migrate(target, "0008")
        with source._server.database.engine.connect() as connection:
            copy_as_revision_8(connection, target)
    with pytest.raises(ConfigError, match="ml2 db upgrade"):
        start()
    with engine.begin() as target:
        migrate(target, "head")
    engine.dispose()

    cloud = start()
    assert [draw(cloud)["cidr"] for _ in range(2)] == [drawn[2]["cidr"], "2001:db8:0:4::/64"]
    versions = cloud._server.plugin.agents.resource_versions()
    assert sorted(each["Port"] for each in versions) == ["1.0", "1.1"]


def test_a_current_schema_is_recognized_without_alembic(sqlite_template, tmp_path):
    shutil.copy(sqlite_template, tmp_path)
    program = (
        "import sys; from ml2core.testing import Cloud; "
        "Cloud(sys.argv[1]).network(); print('alembic' in sys.modules)"
    )
    assert run(sys.executable, "-c", program, tmp_path) == "False\n"
