"""Unmodified networking-mlnx, which calls a private method of Neutron's plugin."""

import sys

import pytest

from ml2core.testing import Cloud
from tests.processes import run

pytestmark = pytest.mark.external


@pytest.fixture
def cloud(tmp_path, monkeypatch):
    # Apart, since it takes the place of the built-in driver wherever it is installed.
    install = ["pip", "install", "--no-deps", "--no-compile", "--target", tmp_path / "site"]
    run(sys.executable, "-m", *install, "networking-mlnx==21.0.0")
    monkeypatch.syspath_prepend(tmp_path / "site")
    with Cloud(tmp_path, "[ml2]\nmechanism_drivers = openvswitch,mlnx_infiniband") as cloud:
        yield cloud


def test_setting_a_port_s_host_binds_it_and_stores_the_client_id(cloud):
    assert "networking_mlnx.plugins.ml2.drivers.mlnx.mech_mlnx" in sys.modules
    cloud.heartbeat("h1")
    cloud.heartbeat("h1", "Mellanox plugin agent", interface_mappings={"physnet1": "ib0"})
    network = cloud.network(
        {"provider:network_type": "flat", "provider:physical_network": "physnet1"}
    )
    for last, vnic_type, vif_type in (("01", "direct", "ib_hostdev"), ("02", "normal", "ovs")):
        wanted = {"binding:vnic_type": vnic_type, "mac_address": f"fa:16:3e:00:01:{last}"}
        port = cloud.port(network, wanted, device_owner="compute:nova")
        port = cloud.update("port", port, {"binding:host_id": "h1"})
        (option,) = port["extra_dhcp_opts"]
        assert port["binding:vif_type"] == vif_type
        assert option["opt_value"] == f"20:fa:16:3e:00:00:00:01:{last}"
        freed = cloud.update("port", port, {"binding:host_id": "", "device_owner": ""})
        assert freed["extra_dhcp_opts"] == []
