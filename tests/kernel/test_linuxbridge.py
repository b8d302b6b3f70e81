"""The datapath's tests again, on a kernel that has 802.1Q."""

import pytest

from ml2core.testing import DatapathContract
from tests.agent import test_linuxbridge as small_kernel
from tests.agent.test_linuxbridge import reconfigure  # noqa: F401

pytestmark = pytest.mark.kernel


class TestVlansFirst(DatapathContract):
    datapath = "linuxbridge"
    network_types = ("vlan", "vxlan", "flat", "local")
    prepare_host = small_kernel.TestLinuxBridge.prepare_host


class TestTunnelsFirst(small_kernel.TestLinuxBridge):
    pass
