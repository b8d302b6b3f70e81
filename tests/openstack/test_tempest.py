import pytest

from .deployment import MARKS, deployed
from .tempest import run_tempest

pytestmark = [*MARKS, pytest.mark.tempest]


def test_the_network_api_passes_tempest(deployment, tmp_path):
    outcome = run_tempest(deployment, tmp_path, "tempest.api.network")

    assert outcome.failed == 0, outcome.report
    # Of 262, the rest need Nova, metering, distributed routers or the retired `tag` extension.
    assert outcome.passed >= 239, outcome.report


def test_the_network_api_passes_tempest_on_ovn(tmp_path):
    with deployed(tmp_path.resolve(), "ovn") as deployment:
        outcome = run_tempest(deployment, tmp_path, "tempest.api.network")

    assert outcome.failed == 0, outcome.report
    # The DHCP agent's scheduler has four more, which OVN has no use for.
    assert outcome.passed >= 235, outcome.report
