"""The contract kit, with a real northbound database as the backend."""

import contextlib

import pytest

from ml2core.testing import MechanismDriverContract

from . import comparison
from .central import Central

pytestmark = pytest.mark.more_ovn


@pytest.fixture(scope="class")
def central():
    with Central() as central:
        central.create()
        for host in MechanismDriverContract.hosts:
            central.add_chassis(host, gateway=True, networks=["physnet1", "physnet2"])
        yield central


class TestOvn(MechanismDriverContract):
    driver = "ovn"
    agent = {"bridge-mappings": "physnet1:br-1,physnet2:br-2"}
    patience = 20

    @pytest.fixture(autouse=True)
    def use_ovn(self, central):
        # With no audit to make up for them, the hooks alone are judged.
        self.ovn, self.config = central, f"{central.ini}audit_interval = 0\ndns_servers = ::\n"

    def read_backend(self):
        return comparison.held(self.ovn)

    def expected_backend(self, cloud):
        return comparison.wanted(cloud)

    @contextlib.contextmanager
    def outage(self):
        self.ovn.nb.stop()
        yield
        self.ovn.nb.start()
