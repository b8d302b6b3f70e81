import pytest

from ml2core.testing import DatapathContract

pytestmark = pytest.mark.packets


class TestLinuxBridge(DatapathContract):
    datapath = "linuxbridge"
    network_types = ("vxlan", "flat", "local")

    def prepare_host(self, host):
        host.ip(f"address add {host.address}/24 dev {host.uplink}")
        return (
            f"[vxlan]\nlocal_ip = {host.address}\n"
            f"[linux_bridge]\nphysical_interface_mappings = physnet1:{host.provider}\n"
        )
