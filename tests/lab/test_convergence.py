"""Crashes interrupt no traffic, and a host is put right whatever has happened to it."""

import contextlib
from dataclasses import replace

import pytest

from ml2core.api.datapath import tap_name
from ml2core.lab import daemons, services
from ml2core.lab.layout import CONTROLLER
from tests.processes import eventually

pytestmark = pytest.mark.packets


def test_killed_agents_lose_no_ping_and_catch_up(cloud):
    network, group = cloud.network(), cloud.create("security-groups", name="pingable")
    rule = cloud.create("security-group-rules", security_group_id=group["id"], direction="ingress")
    hosts = ("lb1", "ovs2")
    left, right = (cloud.vm(network, host) for host in hosts)
    guarded = [cloud.vm(network, host, security_groups=[group["id"]]) for host in hosts]
    doomed = [cloud.vm(network, host) for host in hosts]
    for vm in (right, *guarded, *doomed):
        eventually(lambda vm=vm: left.pings(vm.address))
    lost = left.keep_pinging(right.address)

    with contextlib.ExitStack() as outage:
        for host in hosts:
            outage.enter_context(cloud.killed(host, cloud.wirer))
        cloud.delete("security-group-rules", rule["id"])
        for vm in doomed:
            cloud.delete("ports", vm.port["id"])
        newcomer = cloud.vm(network, "lb2", fixed_ips=[{"ip_address": "10.0.0.50"}])
        assert all(left.pings(vm.address) for vm in guarded)

    for vm in (left, right):
        eventually(lambda vm=vm: newcomer.pings(vm.address))
    for vm in (*guarded, *doomed):
        eventually(lambda vm=vm: not left.pings(vm.address))
    assert lost() == []


@pytest.mark.agents_only("ovn-controller does not look for damage")
def test_what_is_deleted_by_hand_comes_back_within_30_seconds(cloud):
    damage = {
        "lb1": "ip link delete {vxlan} && ip link set {tap} nomaster && nft flush ruleset",
        "ovs2": "ovs-vsctl del-port ml2-vxlan -- del-port {tap} && ovs-ofctl del-flows br-int",
    }
    network, closed = cloud.network(), cloud.create("security-groups", name="closed")
    vms = {host: cloud.vm(network, host, security_groups=[closed["id"]]) for host in damage}
    peer = cloud.vm(network, "lb2", port_security_enabled=False)
    # l2pop does not know this address, so only a flood finds it.
    peer.run("ip", "address", "add", "10.0.0.99/24", "dev", "eth0")
    for host, vm in vms.items():
        eventually(lambda vm=vm: vm.pings(peer.address))
        tap, vxlan = tap_name(vm.port["id"]), f"vxlan-{network['provider:segmentation_id']}"
        cloud.machine(host).run("sh", "-c", damage[host].format(tap=tap, vxlan=vxlan))
    eventually(
        lambda: all(vm.pings("10.0.0.99") and not peer.pings(vm.address) for vm in vms.values()), 30
    )


def test_traffic_goes_on_without_the_server_and_the_broker(cloud):
    network = cloud.network()
    left, right = cloud.vm(network, "lb1"), cloud.vm(network, "ovs2")
    eventually(lambda: left.pings(right.address))
    lost = left.keep_pinging(right.address)

    with contextlib.ExitStack() as outage:
        for name in reversed(daemons.of(cloud.lab, CONTROLLER)):
            outage.enter_context(cloud.killed(CONTROLLER, name))
        # An agent that starts now knows nothing, and must not take that for an empty host.
        for host in ("lb1", "ovs2"):
            with cloud.killed(host, cloud.wirer):
                assert right.pings(left.address)

    for host in ("lb1", "ovs2", "lb2", "ovs1"):
        newcomer = cloud.vm(network, host)
        eventually(lambda vm=newcomer: vm.pings(left.address) and vm.pings(right.address))
    assert lost() == []


@contextlib.contextmanager
def without_repair(cloud, host):
    agent = services.l2_agent(cloud.lab, cloud.lab.host(host))
    far_off = {"repair_interval": 3600, "resync_interval": 3600}
    agent = replace(agent, ini={**agent.ini, "agent": {**agent.ini["agent"], **far_off}})
    with cloud.killed(host, "l2"), contextlib.ExitStack() as cleanup:
        cleanup.callback(services.start_agent(cloud.lab, agent).stop)
        yield


def test_a_restarted_switch_works_again_with_no_repair_and_no_server(cloud):
    network, closed = cloud.network(), cloud.create("security-groups", name="closed")
    vm = cloud.vm(network, "ovs2", security_groups=[closed["id"]])
    peer = cloud.vm(network, "lb1", port_security_enabled=False)

    def restart(*names):
        with contextlib.ExitStack() as outage:
            for name in names:
                outage.enter_context(cloud.killed("ovs2", name))
        eventually(lambda: vm.pings(peer.address))
        assert not peer.pings(vm.address)

    with contextlib.nullcontext() if cloud.lab.has_ovn else without_repair(cloud, "ovs2"):
        cloud.vm(network, "ovs2")
        restart("ovs-vswitchd")
        restart("ovsdb-server")
        cloud.vm(network, "ovs2")
        with cloud.killed(CONTROLLER, "server"):
            restart("ovs-vswitchd", "ovsdb-server")
