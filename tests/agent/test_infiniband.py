"""The InfiniBand datapath, on mock adapters. No emulator has one."""

from dataclasses import replace

import pytest

from ml2core.agent.l2.agent import L2Agent
from ml2core.agent.l2.datapaths import load_datapath
from ml2core.testing.machines import eventually

from .any_card import MAC, apply, has_status, port_on
from .cards import MockCard

INI = "[eswitch]\nphysical_interface_mappings = physnet1:ib0\nretries = 3\n"
GUID = "fa:16:3e:00:00:12:34:56"


@pytest.fixture
def adapter(mock_ip):
    return MockCard(mock_ip.sysfs, "ib0", 3)


@pytest.fixture
def datapath(load, mock_ip):
    return load_datapath("infiniband", load(INI), mock_ip)


@pytest.fixture
def key_index(adapter):
    """Makes it the second port of a ConnectX-3, and gives a guest its function 1."""
    device = "device/infiniband/mlx4_0"
    index = f"{device}/iov/{adapter.slots[1]}/ports/2/pkey_idx/0"
    files = {
        "dev_port": "1",
        index: "none",
        f"{device}/iov/{adapter.slots[1]}/ports/2/gid_idx/0": "2",
        f"{device}/iov/ports/2/admin_guids/2": GUID.replace(":", ""),
    }
    keys = ("0xffff", "0x0065", "0x8065", "0x0066", "0x0000")
    files |= {f"{device}/ports/2/pkeys/{n}": key for n, key in enumerate(keys)}
    for name, text in files.items():
        (adapter.folder / name).parent.mkdir(parents=True, exist_ok=True)
        (adapter.folder / name).write_text(f"{text}\n")
    adapter.pass_through(1)
    return adapter.folder / index


def test_only_a_guests_guid_that_holds_a_mac_is_a_device(adapter, datapath):
    adapter.set(0, guid=GUID)
    for number, guid in ((1, GUID), (2, ":".join(["ff"] * 8)), (3, ":".join(["00"] * 8))):
        adapter.pass_through(number, guid=guid)
    assert datapath.devices().keys() == {port_on(adapter, 1).device}


def test_a_connectx3_function_is_in_its_ports_partition_or_in_none(adapter, key_index, datapath):
    port = port_on(adapter, 1)

    def index_after(**changes):
        assert not apply(datapath, replace(port, segment=replace(port.segment, **changes)))
        return key_index.read_text()

    assert index_after(segmentation_id=101) == "2"
    assert index_after(segmentation_id=102) == "3"
    assert index_after(network_type="flat", segmentation_id=None) == "0"
    unknown = replace(port, segment=replace(port.segment, segmentation_id=103))
    assert "not in the partition 0x0067" in apply(datapath, unknown)[port.id]
    assert key_index.read_text() == "none"
    for ports in ([replace(port, admin_state_up=False)], []):
        assert index_after() == "2"
        assert not apply(datapath, *ports)
        assert key_index.read_text() == "none"
    assert index_after() == "2"
    adapter.take_back(1)
    apply(datapath)
    assert key_index.read_text() == "none"


def test_a_port_whose_partition_cannot_be_set_fails(adapter, key_index, datapath):
    key_index.unlink()
    port = port_on(adapter, 1)
    assert "cannot write 2" in apply(datapath, port)[port.id]


@pytest.mark.parametrize("database", ["sqlite"], indirect=True)
def test_the_agent_serves_a_ports_life(adapter, mock_ip, start, load, request):
    cloud = start("[ml2]\nmechanism_drivers = mlnx_infiniband", background=True)
    conf = load(f"{INI}[DEFAULT]\nhost = h1\n[agent]\npolling_interval = 0.02")
    agent = L2Agent(conf, cloud.core.bus, mock_ip)
    request.addfinalizer(agent.stop)
    agent.start()
    assert eventually(lambda: cloud.search("agent"))
    provider = {"provider:network_type": "vlan", "provider:physical_network": "physnet1"}
    binding = {"binding:vnic_type": "direct", "binding:profile": {"pci_slot": adapter.slots[1]}}
    port = cloud.port(cloud.network(provider), binding, host="h1", mac_address=MAC)
    adapter.pass_through(1, guid=GUID)
    assert has_status(cloud, port, "ACTIVE")
    assert adapter.settings(1)["link_state"] == "enable"
    cloud.update("port", port, admin_state_up=False)
    assert eventually(lambda: adapter.settings(1)["link_state"] == "disable")
    adapter.take_back(1)
    assert eventually(lambda: adapter.settings(1)["link_state"] == "auto")
