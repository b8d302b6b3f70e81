import contextlib
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from ml2_tor.simulator import Switch
from ml2core.api import RequestContext
from ml2core.testing import MechanismDriverContract

RACKS = {"host-1": "rack1", "host-2": "rack2", "host-3": "rack1"}


@pytest.fixture(scope="class")
def switches():
    with Switch() as first, Switch() as second:
        yield {"rack1": first, "rack2": second}


def ini(switches, last_vlan):
    return f"""
        [ml2]
        mechanism_drivers = tor,openvswitch
        [ml2_type_vlan]
        network_vlan_ranges = rack1:100:{last_vlan},rack2:100:{last_vlan}
        [journal]
        retry_seconds = 0.001
        [tor]
        switches = {",".join(f"{rack}:{switch.url}" for rack, switch in switches.items())}
        hosts = {",".join(f"{host}:{rack}" for host, rack in RACKS.items())}
    """


class TestContract(MechanismDriverContract):
    driver = "tor"

    @pytest.fixture(autouse=True)
    def use_switches(self, switches):
        self.switches = switches
        self.config = ini(switches, last_vlan=199)

    def read_backend(self):
        return {rack: switch.vlans for rack, switch in self.switches.items()}

    def expected_backend(self, cloud):
        expected = {rack: {} for rack in self.switches}
        for network in cloud.search("network"):
            segments = cloud.core.get_network_segments(RequestContext(), network["id"])
            vnis = [each["segmentation_id"] for each in segments if each["network_type"] == "vxlan"]
            for vlan in cloud.core.get_network_segments(RequestContext(), network["id"], True):
                if ports := cloud.core.get_ports_on_segment(RequestContext(), vlan):
                    expected[vlan["physical_network"]][vlan["segmentation_id"]] = {
                        "vni": vnis[0],
                        "hosts": sorted({port["binding:host_id"] for port in ports}),
                    }
        return expected

    @contextlib.contextmanager
    def outage(self):
        for switch in self.switches.values():
            switch.is_down = True
        yield
        for switch in self.switches.values():
            switch.is_down = False


class TestRackWithOneVlan:
    @pytest.fixture
    def ml2_config(self, switches):
        return ini(switches, last_vlan=100)

    @pytest.fixture
    def switch(self, switches):
        switches["rack1"].vlans, switches["rack1"].is_down = {}, False
        return switches["rack1"]

    @pytest.fixture(autouse=True)
    def agents(self, ml2_cloud):
        return {h: ml2_cloud.agent(h, bridge_mappings={r: "br-rack"}) for h, r in RACKS.items()}

    def port(self, cloud, vni):
        network = cloud.network({"provider:network_type": "vxlan", "provider:segmentation_id": vni})
        return cloud.port(network, host="host-1")

    def retry(self, cloud):
        time.sleep(0.1)
        assert cloud.drain()

    def test_a_port_is_active_once_both_switch_and_host_are_ready(self, ml2_cloud, switch, agents):
        switch.is_down = True
        port = self.port(ml2_cloud, 7)
        assert port["binding:vif_details"]["bound_drivers"] == {"0": "tor", "1": "openvswitch"}
        agents["host-1"].port_up(port)
        assert ml2_cloud.show("port", port)["status"] == "DOWN"
        switch.is_down = False
        self.retry(ml2_cloud)
        assert switch.vlans == {100: {"vni": 7, "hosts": ["host-1"]}}
        assert ml2_cloud.show("port", port)["status"] == "ACTIVE"

    def test_ports_that_bind_at_once_share_the_vlan(self, ml2_cloud, switch, monkeypatch):
        driver, together = ml2_cloud.driver("tor"), threading.Barrier(2, timeout=30)
        bind_port = driver.bind_port

        def bind_together(context):
            together.wait()
            bind_port(context)

        monkeypatch.setattr(driver, "bind_port", bind_together)
        network = ml2_cloud.network()
        with ThreadPoolExecutor() as pool:
            ports = list(pool.map(lambda h: ml2_cloud.port(network, host=h), ["host-1", "host-3"]))
        ml2_cloud.drain()
        assert [port["binding:vif_details"]["bound_drivers"]["0"] for port in ports] == ["tor"] * 2
        assert len(ml2_cloud.core.get_network_segments(RequestContext(), network["id"], True)) == 1
        assert switch.vlans[100]["hosts"] == ["host-1", "host-3"]

    @pytest.mark.parametrize("new_host", [None, "", "host-2"], ids=["delete", "unbind", "move"])
    def test_the_last_port_frees_the_vlan_for_another_network(self, ml2_cloud, switch, new_host):
        port = self.port(ml2_cloud, 7)
        if new_host is None:
            ml2_cloud.delete("port", port)
        else:
            ml2_cloud.update("port", port, {"binding:host_id": new_host})
        assert switch.vlans == {}
        self.port(ml2_cloud, 8)
        assert switch.vlans == {100: {"vni": 8, "hosts": ["host-1"]}}

    def test_a_failed_binding_keeps_no_vlan(self, ml2_cloud, switch, agents):
        agents["host-1"].die()
        failed = self.port(ml2_cloud, 7)
        assert failed["binding:vif_type"] == "binding_failed"
        ml2_cloud.port(ml2_cloud.network(), host="host-3")
        assert switch.vlans[100]["hosts"] == ["host-3"]

    def test_the_vlan_is_not_reused_until_the_switch_has_dropped_it(self, ml2_cloud, switch):
        port = self.port(ml2_cloud, 7)
        switch.is_down = True
        ml2_cloud.delete("port", port)
        early = self.port(ml2_cloud, 8)
        assert "tor" not in early["binding:vif_details"]["bound_drivers"].values()
        switch.is_down = False
        self.retry(ml2_cloud)
        assert switch.vlans == {}
        self.port(ml2_cloud, 9)
        assert switch.vlans[100]["vni"] == 9
