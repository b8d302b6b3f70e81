"""Port forwarding, and QoS on floating IPs and gateways, with real packets."""

import contextlib
import signal

import pytest

from ml2core.lab import services
from tests.processes import eventually
from tests.release.conftest import release  # noqa: F401

from .harness import Cloud
from .routed import OUTSIDE, Routed, probe
from .test_qos import megabits
from .test_routers import l3_agent, start_l3

pytestmark = pytest.mark.packets


@pytest.fixture(scope="module")
def site(lab):
    with contextlib.ExitStack() as cleanup:
        routed = Routed(Cloud(lab, cleanup))
        routed.outside.address = OUTSIDE
        routed.a.serve_echo(80)
        routed.b.serve_echo(81)
        yield routed


class FloatingIp:
    def __init__(self, cloud, site, **attributes):
        made = cloud.create("floatingips", floating_network_id=site.public["id"], **attributes)
        self.cloud, self.id, self.address = cloud, made["id"], made["floating_ip_address"]
        self.path = f"floatingips/{self.id}/port_forwardings"
        cloud.cleanup.callback(self.stop_forwarding)

    def forward(self, outer, vm, inner, protocol="tcp"):
        target = {"internal_port_id": vm.port["id"], "internal_ip_address": vm.address}
        ports = {"external_port_range": outer, "internal_port_range": inner}
        return self.cloud.create(self.path, protocol=protocol, **target, **ports)["id"]

    def stop_forwarding(self):
        for each in self.cloud.api.request("GET", self.path):
            self.cloud.delete(self.path, each["id"])

    def wait(self, status):
        eventually(lambda: self.cloud.api.find("floatingips", id=self.id, status=status))
        self.cloud.settle()


def test_a_forwarded_port_answers_until_it_leads_elsewhere(site, cloud):
    floating, outside = FloatingIp(cloud, site), site.outside
    address = floating.address
    moving = floating.forward("8080", site.a, "80")
    floating.forward("7000:7002", site.b, "80:82")
    floating.forward("5353", site.b, "53", "udp")
    floating.wait("ACTIVE")
    if cloud.lab.has_ovn:
        # It does not announce an address that only forwards, and an earlier router had this one.
        outside.run("ip", "neighbour", "flush", "all")
    to_a, to_b = outside.connection(address, 8080), outside.connection(address, 7001)
    eventually(lambda: to_a() and to_b())
    assert [probe(outside, address, port) for port in (7000, 7002)] == ["refused"] * 2
    assert probe(outside, address, 80) == ("silent" if cloud.lab.has_ovn else "refused")
    assert [probe(vm, address, 8080) for vm in (site.a, site.b)] == ["open", "open"]
    eventually(lambda: f"{OUTSIDE}." in datagram_seen(site, address, 5353))

    cloud.update(floating.path, moving, internal_port=79)
    eventually(lambda: probe(outside, address, 8080) == "refused")
    eventually(lambda: not to_a())
    assert to_b()
    floating.stop_forwarding()
    eventually(lambda: not outside.pings(address))
    eventually(lambda: probe(outside, address, 7001) != "open")
    assert not to_b()


@pytest.mark.agents_only("it is about the L3 agent's insides")
def test_forwarding_rules_are_put_back_and_leave_nothing(site, cloud):
    floating = FloatingIp(cloud, site)
    floating.forward("8080", site.a, "80")
    floating.wait("ACTIVE")
    with cloud.killed("ovs1", "l3"):
        site.inside("nft", "delete", "table", "inet", "forwarding")
        assert probe(site.outside, floating.address, 8080) == "refused"
    eventually(lambda: probe(site.outside, floating.address, 8080) == "open", 60)
    floating.stop_forwarding()
    eventually(lambda: "forwarding" not in site.inside("nft", "list", "tables"))


def datagram_seen(site, address, port):
    """What reaches the second VM's port 53."""
    seen = site.b.capture("eth0", "udp dst port 53")
    site.outside.run("bash", "-c", f"echo > /dev/udp/{address}/{port}")
    return seen()


def policy_with(cloud, **megabits_by_direction):
    path = f"qos/policies/{(policy := cloud.create('qos/policies'))['id']}"
    limits = f"{path}/bandwidth_limit_rules"
    rules = [
        cloud.create(limits, max_kbps=rate * 1000, direction=direction)
        for direction, rate in megabits_by_direction.items()
    ]
    cloud.create(f"{path}/dscp_marking_rules", dscp_mark=26)
    return policy["id"], lambda rate: cloud.update(limits, rules[0]["id"], max_kbps=rate * 1000)


def measures(site, vm, rate, *options):
    """A run of three seconds may also spend the second's worth that the bucket holds."""
    eventually(lambda: 0.7 * rate < megabits(vm, site.outside, *options) < 1.6 * rate, 60)


def is_marked(site, vm):
    seen = site.outside.capture("eth0", "icmp[icmptype] = icmp-echo")
    return vm.pings(OUTSIDE) & (f"tos {26 << 2:#x}" in seen())


def test_a_floating_ip_and_the_gateway_each_keep_to_their_own_policy(site, cloud):
    def limit_gateway(policy_id):
        info = {"network_id": site.public["id"], "qos_policy_id": policy_id}
        cloud.update("routers", site.router["id"], external_gateway_info=info)

    (own, change_egress), (shared, _) = (
        policy_with(cloud, egress=8, ingress=3),
        policy_with(cloud, egress=1),
    )
    floating = FloatingIp(cloud, site, port_id=site.a.port["id"], qos_policy_id=own)
    floating.wait("ACTIVE")
    assert (is_marked(site, site.a), is_marked(site, site.b)) == (True, False)
    limit_gateway(shared)
    cloud.cleanup.callback(limit_gateway, None)
    eventually(lambda: is_marked(site, site.b))
    measures(site, site.a, 8)
    measures(site, site.a, 3, "--reverse")
    measures(site, site.b, 1)
    change_egress(3)
    measures(site, site.a, 3)

    cloud.update("floatingips", floating.id, qos_policy_id=None)
    limit_gateway(None)
    eventually(lambda: cloud.lab.has_ovn or "qos" not in site.inside("nft", "list", "tables"))
    eventually(lambda: megabits(site.a, site.outside, "--time=1") > 16)


@pytest.mark.external
@pytest.mark.agents_only("it runs an L3 agent")
def test_the_releases_agent_routes_on_and_what_it_cannot_forward_is_in_error(
    site,
    cloud,
    release,  # noqa: F811
    monkeypatch,
):
    with cloud.killed("ovs1", "l3"), monkeypatch.context() as patch:
        patch.setattr(services, "ml2", lambda: str(release / "bin/ml2"))
        daemon = start_l3(cloud, "ovs1", "firewall")
        try:
            eventually(
                lambda: l3_agent(cloud, "ovs1")["configurations"]["extensions"] == ["firewall"], 60
            )
            forwarding = FloatingIp(cloud, site)
            forwarding.forward("8080", site.a, "80")
            forwarding.wait("ERROR")
            policy_id, _ = policy_with(cloud, egress=8)
            plain = FloatingIp(cloud, site, port_id=site.b.port["id"], qos_policy_id=policy_id)
            plain.wait("ACTIVE")
            eventually(lambda: probe(site.outside, plain.address, 81) == "open")
        finally:
            daemon.stop(signal.SIGKILL)
    forwarding.wait("ACTIVE")
    eventually(lambda: probe(site.outside, forwarding.address, 8080) == "open")
