"""A bound port's new policy changes its server's allocation in the real Placement, or nothing."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from ml2core.api import Conflict, MechanismDriver
from ml2core.testing.cloud import Insides
from tests.processes import ServerProcess, eventually

from .support import EGRESS, INGRESS, A, beat
from .test_resource_request import QOS, group_of, policy_with, vlan

pytestmark = pytest.mark.external

DOES_NOT_FIT = (409, "QosPlacementAllocationUpdateConflict")


class Picky(MechanismDriver):
    def update_port_precommit(self, context):
        if context.current["name"] == "refused":
            raise Conflict("No.")


@pytest.fixture
def cloud(serve):
    """Its provider A has 1000 kbit/s of egress, and 2000 of ingress."""
    ini = QOS + "[ml2]\nmechanism_drivers = openvswitch,picky\n"
    cloud = serve(ini, drivers={"picky": Picky()})
    assert beat(cloud)
    return cloud


@pytest.fixture
def boot(cloud, placement):
    """Does what Nova does for a server with these ports, and returns them bound."""
    provider = placement.providers()[A]["uuid"]
    placement.edit("compute1", "inventories", lambda _: {"VCPU": {"total": 100}})

    def boot(*ports):
        resources = {}
        for port in ports:
            for name, kbps in group_of(port)["resources"].items():
                resources[name] = resources.get(name, 0) + kbps
        path = placement.allocate("compute1", {"VCPU": 1})
        held = placement.call("GET", path)
        held["allocations"][provider] = {"resources": resources}
        placement.call("PUT", path, held)
        server = {"device_id": path.split("/")[-1], "device_owner": "compute:nova"}
        server["binding:host_id"] = "compute1"
        profiles = [{"allocation": {group_of(port)["id"]: provider}} for port in ports]
        return [
            cloud.update("port", port, server | {"binding:profile": profile})
            for port, profile in zip(ports, profiles, strict=True)
        ]

    return boot


@pytest.fixture
def network(cloud):
    return vlan(cloud, "physnet1", qos_policy_id=policy_with(cloud, egress=100)["id"])


@pytest.fixture
def port(cloud, network, boot):
    return boot(cloud.port(network))[0]


@pytest.fixture
def held(placement):
    """All that the port's server has, but for its one VCPU."""

    def held(port):
        consumer = placement.call("GET", f"/allocations/{port['device_id']}")
        found = {k: n for a in consumer["allocations"].values() for k, n in a["resources"].items()}
        assert (found.pop("VCPU"), consumer["consumer_type"]) == (1, "INSTANCE")
        return found

    return held


def switch(cloud, kind, resource, more=None, **minimums):
    body = {kind: {"qos_policy_id": policy_with(cloud, **minimums)["id"], **(more or {})}}
    return cloud.request("PUT", f"{kind}s/{resource['id']}", body)


def once(action):
    """For the proxy: act on the first change of an allocation."""
    left = [action]
    return lambda method, path: method == "POST" and left and left.pop()()


def fail():
    raise ConnectionError


def test_the_allocation_and_the_profile_follow_the_policy(cloud, network, boot, held):
    port, other = boot(cloud.port(network), cloud.port(network))
    (provider,) = port["binding:profile"]["allocation"].values()
    for minimums, expected in (
        ({"egress": 900}, {EGRESS: 1000}),
        ({"egress": 900}, {EGRESS: 1000}),
        ({"ingress": 50}, {EGRESS: 100, INGRESS: 50}),
        ({"egress": 10, "ingress": 0}, {EGRESS: 110}),
    ):
        now = switch(cloud, "port", port, **minimums).body["port"]
        assert now == cloud.show("port", port) and now["binding:vif_type"] == "ovs"
        assert now["binding:profile"] == {"allocation": {group_of(now)["id"]: provider}}
        assert held(port) == expected
    cloud.update("port", port, qos_policy_id=None)
    assert held(port) == {EGRESS: 200}
    for each in (port, other):
        assert switch(cloud, "port", each).body["port"]["binding:profile"] == {"allocation": {}}
    cloud.drain()
    assert held(port) == {} and not Insides(cloud).is_owed()


@pytest.mark.parametrize(
    ("more", "kbps", "error"),
    [
        ({"name": "x"}, 1001, DOES_NOT_FIT),
        ({"name": "refused"}, 500, (409, "Conflict")),
        ({"name": "refused"}, 0, (409, "Conflict")),
    ],
)
def test_a_refusal_changes_nothing(cloud, port, held, more, kbps, error):
    assert switch(cloud, "port", port, more, egress=kbps).error == error
    assert (cloud.show("port", port), held(port)) == (port, {EGRESS: 100})
    assert switch(cloud, "port", port, egress=200).status == 200
    cloud.drain()
    assert held(port) == {EGRESS: 200}


def test_a_network_s_policy_moves_all_its_servers_or_none(cloud, network, boot, held):
    own = cloud.port(network, qos_policy_id=policy_with(cloud, egress=50)["id"])
    first, second, own = boot(cloud.port(network), cloud.port(network), own)
    (third,), idle = boot(cloud.port(network)), cloud.port(network)
    before = cloud.search("port")
    assert switch(cloud, "network", network, egress=317).error == DOES_NOT_FIT
    assert cloud.search("port") == before
    assert (held(first), held(third)) == ({EGRESS: 250}, {EGRESS: 100})
    assert switch(cloud, "network", network, egress=316).status == 200
    assert (held(first), held(third)) == ({EGRESS: 682}, {EGRESS: 316})
    for each in (first, second, third, own):
        now = cloud.show("port", each)
        assert list(now["binding:profile"]["allocation"]) == [group_of(now)["id"]]
    assert cloud.show("port", idle)["binding:profile"] == {}
    cloud.update("network", network, qos_policy_id=None)
    assert (held(first), held(third)) == ({EGRESS: 50}, {})


def test_a_moving_server_s_policy_stays(cloud, port, placement):
    path = f"/allocations/{port['device_id']}"
    consumer = placement.call("GET", path)
    del consumer["allocations"][placement.providers()[A]["uuid"]]
    placement.call("PUT", path, consumer)
    assert switch(cloud, "port", port, egress=100).error == DOES_NOT_FIT


def test_nova_s_own_change_meanwhile_is_kept(cloud, port, placement, held):
    def attach():
        consumer = placement.call("GET", path := f"/allocations/{port['device_id']}")
        consumer["allocations"][placement.providers()[A]["uuid"]]["resources"][EGRESS] += 7
        placement.call("PUT", path, consumer)

    placement.before = once(attach)
    assert switch(cloud, "port", port, egress=200).status == 200
    cloud.drain()
    assert held(port) == {EGRESS: 207}


def test_racing_changes_end_as_if_in_turn(cloud, network, boot, held):
    ports = boot(cloud.port(network), cloud.port(vlan(cloud, "physnet1"), **_policy(cloud, 100)))
    changes = [(port, _policy(cloud, kbps)) for port in ports for kbps in (50, 300, 500)]
    with ThreadPoolExecutor(len(changes)) as threads:
        list(threads.map(lambda change: cloud.update("port", *change), changes))
    cloud.drain()
    asked = sum(group_of(cloud.show("port", port))["resources"][EGRESS] for port in ports)
    assert held(ports[0]) == {EGRESS: asked}


def _policy(cloud, kbps):
    return {"qos_policy_id": policy_with(cloud, egress=kbps)["id"]}


def test_a_dead_placement_refuses_and_a_lost_answer_is_undone(cloud, port, placement, held):
    placement.stop()
    assert switch(cloud, "port", port, egress=50).status == 503
    placement.start()
    placement.after = once(fail)
    assert switch(cloud, "port", port, egress=500).status == 503
    assert held(port) == {EGRESS: 500}
    cloud.drain()
    assert (cloud.show("port", port), held(port)) == (port, {EGRESS: 100})


def test_the_next_change_need_not_wait_for_the_journal(cloud, port, placement, held):
    placement.after = once(fail)
    assert switch(cloud, "port", port, egress=900).status == 503
    assert switch(cloud, "port", port, egress=900).status == 200
    cloud.drain()
    assert held(port) == {EGRESS: 900} and not Insides(cloud).is_owed()


def test_a_hung_placement_delays_no_other_and_cannot_act_late(
    serve, cloud, network, port, placement, held
):
    impatient = serve(QOS + "[placement]\ntimeout = 2\n")
    arrived, thaw, answered = threading.Event(), threading.Event(), threading.Event()
    placement.before = once(lambda: (arrived.set(), thaw.wait(60)))
    with ThreadPoolExecutor() as threads:
        reply = threads.submit(switch, impatient, "port", port, egress=500)
        assert arrived.wait(60)
        cloud.port(network)
        cloud.update("port", port, name="meanwhile")
        assert reply.result().status == 503
    cloud.drain()
    placement.after = once(answered.set)
    thaw.set()
    assert answered.wait(60) and held(port) == {EGRESS: 100}


def test_a_crash_after_the_claim_is_undone(cloud, port, placement, held, tmp_path):
    ini = placement.ini + QOS + "[placement]\ntimeout = 3\n[journal]\nlease_seconds = 1\n"
    with ServerProcess(tmp_path, ini) as server:
        placement.after = once(server.kill)
        with pytest.raises(ConnectionError):
            switch(server, "port", port, egress=500)
        assert held(port) == {EGRESS: 500}
        server.start()
        eventually(lambda: held(port) == {EGRESS: 100})
        assert switch(server, "port", port, egress=200).status == 200
        assert held(port) == {EGRESS: 200}
