import contextlib
import textwrap

import pytest

from ml2core.api import MechanismDriver
from ml2core.testing import Cloud

pytest_plugins = ["tests.rabbitmq"]

PHYSICAL_NETWORKS = """
[ml2_type_vlan]
network_vlan_ranges = physnet1:100:199,physnet2:200:299
"""


@pytest.fixture
def database_url(tmp_path):
    """An empty database."""
    return f"sqlite:///{tmp_path}/test.db"


@pytest.fixture
def start(tmp_path, database_url):
    """Starts an in-process server; each call is one more server on the same database.

    Keyword arguments are drivers, which become the mechanism drivers unless `ini` names others.
    """
    with contextlib.ExitStack() as stack:

        def start(ini="", *, background=False, **drivers):
            text = f"[database]\nconnection = {database_url}\n{PHYSICAL_NETWORKS}"
            if mechanisms := [n for n, d in drivers.items() if isinstance(d, MechanismDriver)]:
                text += f"[ml2]\nmechanism_drivers = {','.join(mechanisms)}\n"
            text += textwrap.dedent(ini)
            return stack.enter_context(
                Cloud(tmp_path, text, drivers=drivers, background=background)
            )

        yield start


@pytest.fixture
def cloud(start):
    return start()
