"""What the L2 agent makes of incoming ports and of trunks, with a datapath that only remembers."""

import pytest

from ml2core.api.datapath import tap_name
from tests.processes import eventually
from tests.services.test_bindings import Bindings
from tests.services.test_trunks import INI, add, new_trunk, remove, tagged

from .test_l2 import Memory, becomes, network, plug, pytestmark, run  # noqa: F401


@pytest.fixture
def cloud(start, database_url, monkeypatch):
    monkeypatch.setattr(Memory, "features", Memory.features | {"incoming", "trunks"})
    return start(INI, background=True)


def test_subports_are_wired_with_their_parent_and_only_so(cloud, network, run, plug):  # noqa: F811
    def trunk_becomes(status):
        eventually(lambda: cloud.show("trunk", trunk)["status"] == status)

    host = (agent := run(options="repair_interval = 0.1")).datapath
    parent, child, other = plug(agent), cloud.port(network), cloud.port(network)
    trunk = new_trunk(cloud, parent, tagged(child, 7)).body["trunk"]
    trunk_becomes("ACTIVE")
    assert (host.port(child).parent_device, host.port(child).vlan) == (tap_name(parent["id"]), 7)

    host.broken[other["id"]] = "no such luck"
    add(cloud, trunk, tagged(other, 8))
    trunk_becomes("DEGRADED")
    remove(cloud, trunk, other)
    trunk_becomes("ACTIVE")
    eventually(lambda: not host.port(other))

    for up, status in ((False, "DOWN"), (True, "ACTIVE")):
        cloud.update("port", parent, admin_state_up=up)
        becomes(cloud, child, status)
    host.taps = {tap_name(child["id"]): "left behind"}
    becomes(cloud, child, "DOWN")
    assert not host.port(child)
    passes = len(host.history)
    eventually(lambda: len(host.history) > passes + 2)
    assert cloud.show("port", child)["status"] == "DOWN"


def test_a_former_subport_can_be_a_vms_own_port(cloud, network, run, plug):  # noqa: F811
    agent, child = run(), cloud.port(network)
    trunk = new_trunk(cloud, plug(agent), tagged(child, 7)).body["trunk"]
    becomes(cloud, child, "ACTIVE")
    cloud.delete("trunk", trunk)
    eventually(lambda: not agent.datapath.port(child))
    cloud.update("port", child, {"binding:host_id": "h1", "device_owner": "compute:a"})
    agent.datapath.taps[tap_name(child["id"])] = "its own"
    becomes(cloud, child, "ACTIVE")
    assert agent.datapath.port(child).parent_device is None


def test_a_target_wires_a_trunk_early_and_lets_go_on_a_rollback(cloud, network, run, plug):  # noqa: F811
    def on_target():
        return [each and each.incoming for each in map(target.port, (parent, child))]

    source, target = run(1), run(2).datapath
    parent, child = plug(source), cloud.port(network)
    new_trunk(cloud, parent, tagged(child, 7))
    becomes(cloud, child, "ACTIVE")
    target.taps[tap_name(parent["id"])] = 1
    bindings = Bindings(cloud, parent)
    for step, wanted in (
        (bindings.create, True),
        (bindings.delete, None),
        (bindings.create, True),
        (bindings.activate, False),
    ):
        step("h2")
        eventually(lambda wanted=wanted: on_target() == [wanted] * 2)
    for port in (parent, child):
        becomes(cloud, port, "ACTIVE")
        eventually(lambda port=port: not source.datapath.port(port))
