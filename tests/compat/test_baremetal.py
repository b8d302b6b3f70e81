"""Unmodified networking-baremetal, which speaks NETCONF to the mock switch."""

import logging

import pytest

from ml2core import config, server
from ml2core.testing import Cloud

from .support import VLANS, bare_metal

pytestmark = pytest.mark.external

DEVICE = """
[ml2]
mechanism_drivers = baremetal
[networking_baremetal]
enabled_devices = sw1
[sw1]
driver = netconf-openconfig
switch_info = sw1
physical_networks = physnet1
host = 127.0.0.1
port = {port}
username = netops
password = hunter2-of-the-switch
hostkey_verify = false
allow_agent = false
look_for_keys = false
"""


def test_it_binds_a_port_and_programs_the_switch(switch, tmp_path, caplog):
    caplog.set_level(logging.DEBUG)
    ini = VLANS + DEVICE.format(port=switch.port)
    (tmp_path / "checked.ini").write_text(ini)
    server.check(config.load([f"--config-file={tmp_path}/checked.ini"]))
    assert switch.connections == 0

    with Cloud(tmp_path, ini) as cloud:
        network = cloud.network()
        cloud.subnet(network)
        (vlan,) = switch.take()
        assert "<vlan-id>100</vlan-id>" in vlan
        port = cloud.port(network, bare_metal("sw1", "Ethernet1"))
        assert port["binding:vif_type"] == "binding_failed"

        cloud.heartbeat("node-2", "Baremetal Node")
        cloud.update("port", port, {"binding:host_id": "node-2"})
        shown = cloud.show("port", port)
        assert (shown["status"], shown["binding:vif_type"]) == ("ACTIVE", "other")
        assert shown["binding:vif_details"]["bound_drivers"] == {"0": "baremetal"}
        assert "<access-vlan>100</access-vlan>" in switch.take()[0]

        cloud.delete("port", port)
        (undone,) = switch.take()
        assert "Ethernet1" in undone and 'operation="remove"' in undone
        two = [{"provider:network_type": "vlan"}, {"provider:network_type": "vxlan"}]
        assert len(cloud.network(segments=two)["segments"]) == 2
        assert "of-the-switch" not in caplog.text
