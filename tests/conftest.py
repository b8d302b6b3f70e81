import contextlib
import logging
import textwrap

import pytest

from ml2core.api import MechanismDriver
from ml2core.testing import Cloud

pytest_plugins = ["tests.databases", "tests.rabbitmq"]

#: CI runs every test on MariaDB, and on these only where the databases differ most.
FOLDERS_IN_CI = {
    "mysql": ("db", "races", "release"),
    "postgresql": ("db", "engine", "journal", "migration", "races", "release"),
}
PHYSICAL_NETWORKS = """
[ml2_type_vlan]
network_vlan_ranges = physnet1:100:199,physnet2:200:299
"""


@pytest.fixture
def start(tmp_path, database):
    """Starts an in-process server; each call is one more server on the same database.

    Keyword arguments are drivers, which become the mechanism drivers unless `ini` names others.
    """
    clouds = []
    with contextlib.ExitStack() as stack:

        def start(ini="", *, background=False, **drivers):
            text = f"[database]\nconnection = {database.url}\n{PHYSICAL_NETWORKS}"
            if mechanisms := [n for n, d in drivers.items() if isinstance(d, MechanismDriver)]:
                text += f"[ml2]\nmechanism_drivers = {','.join(mechanisms)}\n"
            text += textwrap.dedent(ini)
            if not clouds and any(driver.migrations for driver in drivers.values()):
                # A server creates a driver's tables only in a database that has none at all.
                database.wipe()
            clouds.append(Cloud(tmp_path, text, drivers=drivers, background=background))
            return stack.enter_context(clouds[-1])

        yield start


@pytest.fixture
def cloud(start):
    return start()


@pytest.fixture(autouse=True)
def _no_log_handler_stays():
    """A command that runs in this process logs to the test's stream, which is then closed."""
    before = list(logging.root.handlers)
    yield
    for handler in logging.root.handlers[:]:
        if type(handler) is logging.StreamHandler and handler not in before:
            logging.root.removeHandler(handler)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Under xdist, tests that share a lab, a broker or an installation go to one worker."""
    for item in items:
        database = item.callspec.params.get("database") if hasattr(item, "callspec") else None
        folders = FOLDERS_IN_CI.get(database)
        if folders and item.path.parent.name not in folders:
            item.add_marker(pytest.mark.more_databases)
        is_heavy = any(map(item.get_closest_marker, ("rabbitmq", "packets", "external")))
        if is_heavy and not item.get_closest_marker("xdist_group"):
            shared = item.path.parent if item.path.parent.name != "agent" else item.path
            item.add_marker(pytest.mark.xdist_group(shared.stem))
