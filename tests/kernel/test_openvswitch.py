"""The datapath's tests again, with the kernel's switch in place of the one in user space."""

import pytest

from tests.agent import test_openvswitch as userspace

pytestmark = pytest.mark.kernel


class TestKernelSwitch(userspace.TestOpenVSwitch):
    datapath_type = "system"
    copy_routes = False


class TestIpv6Underlay(userspace.TestIpv6Underlay):
    datapath_type = "system"
    copy_routes = False
