import pytest

from ml2core.testing import Cloud
from tests.engine.racks import RackService

INI = """
[DEFAULT]
service_plugins = router,qos,trunk,firewall,port_forwarding,network_ip_availability,racks
dns_domain = example.org.
[ml2]
extension_drivers = port_security,qos,dns_domain_keywords
"""


@pytest.fixture
def cloud(tmp_path):
    """A server with the built-in services and a third party's."""
    with Cloud(tmp_path, INI, drivers={"racks": RackService()}) as cloud:
        yield cloud


@pytest.fixture
def document(cloud):
    return cloud.request("GET", "/openapi.json").body
