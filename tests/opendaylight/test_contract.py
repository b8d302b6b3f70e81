"""The contract kit, with the stand-in as the backend."""

import pytest

from ml2core.testing import MechanismDriverContract

from . import comparison
from .stand_in import HOST_CONFIG, StandIn

pytestmark = pytest.mark.opendaylight


@pytest.fixture(scope="class")
def stand_in():
    with StandIn() as odl:
        yield odl


class TestOpenDaylight(MechanismDriverContract):
    driver = "opendaylight"
    agent = HOST_CONFIG
    patience = 20

    @pytest.fixture(autouse=True)
    def use_the_stand_in(self, stand_in):
        self.odl, self.config = stand_in, stand_in.ini

    def read_backend(self):
        return comparison.held(self.odl)

    def expected_backend(self, cloud):
        return comparison.wanted(cloud)

    def outage(self):
        return self.odl.failing("down")
