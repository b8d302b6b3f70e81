import contextlib

import pytest

from ml2core.testing import Cloud
from tests.conftest import PHYSICAL_NETWORKS

from .stand_in import StandIn

SERVER = """
[DEFAULT]
service_plugins = odl-router_v2,qos,trunk
[ml2]
mechanism_drivers = opendaylight_v2
extension_drivers = port_security,qos
[journal]
retry_seconds = 0.01
"""


@pytest.fixture
def odl():
    with StandIn() as stand_in:
        stand_in.add_host("h1")
        stand_in.add_host("h2")
        yield stand_in


@pytest.fixture
def start(tmp_path):
    """Starts one more server on the test's SQLite database."""
    with contextlib.ExitStack() as stack:
        yield lambda ini, **more: stack.enter_context(
            Cloud(tmp_path, PHYSICAL_NETWORKS + ini, **more)
        )


@pytest.fixture
def cloud(start, odl):
    """A server with no background work, after its first polls."""
    cloud = start(SERVER + odl.ini)
    poll(cloud)
    return cloud


def poll(cloud):
    """One round of the driver's workers."""
    driver = cloud.driver("opendaylight")
    driver.hosts.report_all()
    driver.mirror.check_marker()
    cloud.drain()
    driver.poll_port_status()
    cloud.drain()
