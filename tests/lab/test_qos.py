"""Bandwidth limits and DSCP marks, on each datapath."""

import json

import pytest

from tests.processes import eventually

pytestmark = pytest.mark.packets


def megabits(client, server, *options):
    listener = server.spawn("iperf3", "--server", "--one-off", "--forceflush")
    while "listening" not in (line := listener.stdout.readline()):
        assert line, "iperf3 did not start"
    report = client.run("iperf3", "--json", "--time=3", "--client", server.address, *options)
    listener.wait(30)
    return json.loads(report)["end"]["sum_received"]["bits_per_second"] / 1e6


def test_limits_and_marks_follow_the_policy(cloud, host):
    policy = cloud.create("qos/policies", name="bronze")
    limits = f"qos/policies/{policy['id']}/bandwidth_limit_rules"
    egress = cloud.create(limits, max_kbps=10_000)
    cloud.create(limits, max_kbps=6_000, direction="ingress")
    cloud.create(f"qos/policies/{policy['id']}/dscp_marking_rules", dscp_mark=26)
    network = cloud.network()
    peer, vm = cloud.vm(network, "lb2"), cloud.vm(network, host, qos_policy_id=policy["id"])
    eventually(lambda: vm.pings(peer.address))

    def measures(expected, *options):
        eventually(lambda: megabits(vm, peer, *options) == pytest.approx(expected, rel=0.2))

    def marked():
        seen = peer.capture("eth0", f"icmp and src host {vm.address}")
        assert vm.pings(peer.address)
        return f"tos {26 << 2:#x}" in seen()

    measures(10)
    measures(6, "--reverse")
    assert marked()

    cloud.update(limits, egress["id"], max_kbps=4_000)
    measures(4)

    vm.update(qos_policy_id=None)
    eventually(lambda: not marked())
    eventually(lambda: megabits(vm, peer, "--time=1") > 12)
