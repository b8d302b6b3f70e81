"""Routers and their firewalls, with real packets. One router serves all the tests."""

import contextlib
import os
import shutil
import signal
import time

import openstack
import pytest

from ml2core.api import constants
from ml2core.lab import services
from ml2core.lab.processes import Daemon
from tests.processes import eventually, install

from .harness import Cloud
from .routed import OUTSIDE, OUTSIDE6, Firewall, Routed, probe, tcp

pytestmark = pytest.mark.packets

EXTENSIONS = """
import json, pathlib, time
from ml2core.agent.l3 import L3AgentExtension

class Dummy(L3AgentExtension):
    def note(self, *words):
        with pathlib.Path(self.conf.state_path, "dummy.txt").open("a") as notes:
            print(*words, file=notes)

    def resource_handlers(self):
        return {"FirewallGroup": self.pushed}

    def pushed(self, context, resource_type, groups, event):
        for port_id in groups[0].ports:
            router = self.agent_api.get_router_hosting_port(port_id)
            path = f"/sys/class/net/{router.device_name(port_id)}/address"
            mac = self.agent_api.execute(router.router_id, "cat", path)
            self.note(event, groups[0].id, router.ns_name, mac.strip())

class Raising(L3AgentExtension):
    def resource_handlers(self):
        return {"FirewallGroup": self.add_router}

    def add_router(self, *_):
        raise RuntimeError("as always")

    guard_ports = update_router = delete_router = add_router

class Hanging(L3AgentExtension):
    def add_router(self, *_):
        time.sleep(600)
"""
ENTRY_POINTS = """
[ml2core.agent.l3.extensions]
dummy = acme_l3:Dummy
raising = acme_l3:Raising
hanging = acme_l3:Hanging
"""
# Refuses any rules that name port 6666, as a kernel might.
PICKY_NFT = """#!/bin/sh
[ "$1" = --file ] || exec {nft} "$@"
rules=$(cat)
case "$rules" in *"proto-src 6666"*) echo "no room" >&2; exit 1;; esac
printf '%s\\n' "$rules" | {nft} "$@"
"""


@pytest.fixture(scope="module")
def shared(lab):
    with contextlib.ExitStack() as cleanup:
        routed = Routed(Cloud(lab, cleanup))
        for machine in (routed.a, routed.b, routed.outside):
            machine.serve_echo(80)
        routed.b.serve_echo(81)
        yield routed


@pytest.fixture
def site(shared, cloud):
    """What a test adds through it is undone when that test ends."""
    eventually(lambda: probe(shared.a, shared.b.address, 81) == "open")
    kept, shared.cloud.cleanup = shared.cloud.cleanup, cloud.cleanup
    yield shared
    shared.cloud.cleanup = kept


def start_l3(cloud, host, extensions):
    ini = {"agent": {"extensions": extensions, "extension_timeout": 3}}
    agent = services.Agent(cloud.lab.host(host), "l3", constants.AGENT_TYPE_L3, ini)
    return services.start_agent(cloud.lab, agent)


def l3_agent(cloud, host):
    return next(iter(cloud.api.find("agents", host=host, agent_type=constants.AGENT_TYPE_L3)), None)


def source_seen(receiver, sender, address):
    seen = receiver.capture("eth0", "icmp[icmptype] = icmp-echo")
    assert sender.pings(address)
    return seen().split(" > ")[-2].split()[-1]


def test_a_disabled_router_is_silent_but_stays_wired(site, cloud):
    floating = site.floating_ip(site.a)
    paths = [(site.a, to) for to in (site.b.address, site.b.address6, OUTSIDE, "10.0.1.1")]
    paths.append((site.outside, floating["floating_ip_address"]))

    def status(collection, resource_id):
        return cloud.api.request("GET", f"{collection}/{resource_id}")["status"]

    eventually(lambda: status("floatingips", floating["id"]) == "ACTIVE")
    cloud.update("routers", site.router["id"], admin_state_up=False)
    try:
        eventually(lambda: status("floatingips", floating["id"]) == "DOWN")
        cloud.settle()
        assert [to for machine, to in paths if machine.pings(to)] == []
        assert {status("ports", each) for each in site.interfaces} == {"ACTIVE"}
    finally:
        cloud.update("routers", site.router["id"], admin_state_up=True)
    eventually(lambda: all(machine.pings(to) for machine, to in paths), 60)


@pytest.mark.ovn_in_ci
def test_vms_reach_each_other_and_the_outside(site, cloud):
    a, b, router = site.a, site.b, site.router
    assert a.connection(b.address, 80)()
    assert a.connection(b.address6, 80)()
    outer, outer6 = (i["ip_address"] for i in router["external_gateway_info"]["external_fixed_ips"])
    # The floating IP of an earlier test may not be gone yet.
    eventually(lambda: source_seen(site.outside, a, OUTSIDE) == outer)
    assert a.connection(OUTSIDE, 80)()

    for prefix, via in (("fd00:1::/64", outer6), ("10.0.1.0/24", outer)):
        site.outside.run("ip", "route", "add", prefix, "via", via)
        cloud.cleanup.callback(site.outside.run, "ip", "route", "delete", prefix)
    eventually(lambda: a.pings(OUTSIDE6))
    info = {"network_id": site.public["id"], "enable_snat": False}
    cloud.update("routers", router["id"], external_gateway_info=info)
    try:
        eventually(lambda: source_seen(site.outside, a, OUTSIDE) == a.address)
    finally:
        cloud.update("routers", router["id"], external_gateway_info=info | {"enable_snat": True})


@pytest.mark.ovn_only
@pytest.mark.ovn_in_ci
def test_routing_between_two_vms_of_one_host_puts_nothing_in_a_tunnel(site, cloud):
    def tunnelled(peer):
        seen = cloud.capture_wire("underlay", "lb2", "udp port 6081")
        assert site.a.pings(peer.address) and site.a.pings(peer.address6)
        assert site.a.connection(peer.address, 80)()
        # An earlier test's connection to the outside may still be closing.
        return [
            each for each in seen().splitlines() if peer.address in each or peer.address6 in each
        ]

    beside = cloud.vm({"id": site.b.port["network_id"]}, "lb2")
    beside.serve_echo(80)
    eventually(lambda: site.a.pings(beside.address) and site.a.pings(beside.address6))
    assert tunnelled(beside) == []
    assert tunnelled(site.b), "the capture would have shown it"


def test_a_floating_ip_leads_to_its_port_and_to_no_former_one(site, cloud):
    floating = site.floating_ip(site.b)
    address = floating["floating_ip_address"]
    eventually(lambda: cloud.api.find("floatingips", id=floating["id"], status="ACTIVE"))
    connection = site.outside.connection(address, 81)
    eventually(connection)
    assert source_seen(site.outside, site.b, OUTSIDE) == address
    assert [probe(vm, address, 81) for vm in (site.a, site.b)] == ["open", "open"]

    cloud.update("floatingips", floating["id"], port_id=site.a.port["id"])
    eventually(lambda: probe(site.outside, address, 81) == "refused")
    # OVN lets an open connection go on.
    assert connection() == cloud.lab.has_ovn
    cloud.update("floatingips", floating["id"], port_id=None)
    eventually(lambda: not site.outside.pings(address))


def test_extra_routes_come_and_go(site, cloud):
    hops = {"192.0.2.7": site.b.address, "fd00:7::7": site.b.address6}
    for address in hops:
        site.b.run("ip", "address", "add", address, "dev", "lo")
    routes = [
        {"destination": f"{a}/{128 if ':' in a else 32}", "nexthop": h} for a, h in hops.items()
    ]
    twice = [{"destination": "198.51.100.0/24", "nexthop": vm.address} for vm in (site.a, site.b)]
    cloud.update("routers", site.router["id"], routes=routes + twice)
    try:
        eventually(lambda: all(map(site.a.pings, hops)))
        if cloud.lab.has_ovn:
            listing = ("ovn-nbctl", "lr-route-list", f"neutron-{site.router['id']}")
            assert cloud.machine("controller").run(*listing).count("198.51.100.0/24") == 2
        else:
            assert site.inside("ip", "route", "show", "198.51.100.0/24").count("nexthop") == 2
    finally:
        cloud.update("routers", site.router["id"], routes=[])
    eventually(lambda: not any(map(site.a.pings, hops)))


def test_a_slaac_subnet_hears_its_routers_advertisements(site, cloud):
    network = cloud.create("networks")
    modes = {"ipv6_ra_mode": "slaac", "ipv6_address_mode": "slaac"}
    subnet = cloud.create(
        "subnets", network_id=network["id"], ip_version=6, cidr="fd00:3::/64", **modes
    )
    vm = cloud.vm(network, "lb1")
    vm.run("sh", "-c", "echo 1 > /proc/sys/net/ipv6/conf/eth0/accept_ra")
    vm.run("ip", "-6", "route", "flush", "default")
    vm.run("ip", "-6", "address", "flush", "scope", "global")
    site.attach(site.router, subnet_id=subnet["id"])
    eventually(lambda: vm.pings(site.a.address6, "-I", vm.address6))


@pytest.mark.agents_only("OVN has no firewall groups")
def test_a_firewall_made_with_openstacksdk_follows_the_order_of_its_rules(site, cloud, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    sdk = openstack.connection.Connection(
        auth_type="none", auth={"endpoint": cloud.lab.url}
    ).network
    deny, allow = (sdk.create_firewall_rule(**tcp(*r)) for r in (("81", "deny"), ("80:81",)))
    policy = sdk.create_firewall_policy(firewall_rules=[allow.id])
    sdk.insert_rule_into_policy(policy.id, deny.id, insert_before=allow.id)
    group = sdk.create_firewall_group(
        ingress_firewall_policy_id=policy.id, ports=site.interfaces[1:]
    )

    def results():
        eventually(lambda: sdk.get_firewall_group(group.id).status == "ACTIVE")
        return [probe(site.a, site.b.address, port) for port in (80, 81)]

    try:
        assert results() == ["open", "silent"]
        assert not site.b.pings(site.a.address), "a direction with no policy lets nothing start"
        sdk.update_firewall_policy(policy, firewall_rules=[allow.id, deny.id])
        assert results() == ["open", "open"]
        sdk.remove_rule_from_policy(policy.id, allow.id)
        assert results() == ["silent", "silent"]
    finally:
        sdk.update_firewall_group(group, ports=[])
        sdk.delete_firewall_group(group)
    eventually(lambda: probe(site.a, site.b.address, 81) == "open")


@pytest.mark.agents_only("OVN has no firewall groups")
def test_rules_match_both_ip_versions_and_the_address_behind_a_floating_ip(site, cloud):
    a, b = site.a, site.b
    floating = site.floating_ip(b)["floating_ip_address"]
    firewall = Firewall(
        cloud,
        site.interfaces[1:],
        tcp(80, "reject", source_ip_address="10.0.1.9/24"),
        tcp(80, destination_ip_address=b.address, source_port="1024:65535"),
        tcp(81, enabled=False),
        tcp(80, "reject", ip_version=6),
        tcp(81, ip_version=6, source_ip_address=a.address6),
        {"protocol": "icmp", "ip_version": 6},
        {"protocol": "132"},
    )
    eventually(lambda: probe(site.outside, floating, 80) == "open")
    results = [probe(a, to, port) for to in (b.address, b.address6) for port in (80, 81)]
    assert results == ["refused", "silent", "refused", "open"]
    assert (a.pings(b.address), a.pings(b.address6)) == (False, True)
    outgoing = b.connection(a.address, 80)
    assert outgoing()
    firewall.change(admin_state_up=False)
    firewall.wait("DOWN")
    assert not outgoing()


@pytest.mark.agents_only("OVN has no firewall groups")
def test_a_restart_loses_no_ping_and_never_opens_the_firewall(site, cloud):
    a, b = site.a, site.b
    firewall = Firewall(cloud, site.interfaces, {"protocol": "icmp"}, tcp(80), tcp(81))
    ended, kept = a.connection(b.address, 81), b.connection(a.address, 80)
    assert (ended(), kept()) == (True, True)
    lost = [a.keep_pinging(b.address), a.keep_pinging(OUTSIDE)]
    leaks = [vm.capture("eth0", f"ip6[40] = 128 and dst {vm.address6}") for vm in (a, b)]
    for sender, receiver in ((a, b), (b, a)):
        sender.spawn("ping", "-q", "-i0.005", receiver.address6)

    with cloud.killed("ovs1", "l3"):
        firewall.order(*firewall.rules[:2])
        assert (firewall.status(), ended()) == ("PENDING_UPDATE", True)
    firewall.wait()
    assert (ended(), kept()) == (False, True)

    # Now with the agent up, and traffic flowing.
    firewall.order(firewall.rules[0])
    firewall.wait()
    assert not kept()
    assert [each() for each in lost] == [[], []]
    assert [each() for each in leaks] == ["", ""]


@pytest.mark.agents_only("it is about the L3 agent's insides")
def test_what_is_removed_by_hand_is_put_back(site, cloud):
    Firewall(cloud, site.interfaces[1:], tcp(80))

    def is_whole():
        wanted = ((site.b.address, 80), (site.b.address, 81), (OUTSIDE, 80))
        return [probe(site.a, *each) for each in wanted] == ["open", "silent", "open"]

    site.inside("nft", "flush", "ruleset")
    site.inside("ip", "route", "flush", "table", "main")
    site.inside("ip", "address", "flush", "scope", "global")
    eventually(is_whole)
    cloud.machine("ovs1").run("ip", "netns", "delete", site.namespace)
    eventually(lambda: site.namespace in cloud.machine("ovs1").run("ip", "netns"))
    eventually(is_whole)


@pytest.mark.agents_only("it is about the L3 agent's insides")
def test_other_extensions_run_beside_the_firewall_and_bad_rules_close_the_port(
    site, cloud, tmp_path, monkeypatch
):
    install(tmp_path, "acme_l3", EXTENSIONS, ENTRY_POINTS)
    (tmp_path / "nft").write_text(PICKY_NFT.format(nft=shutil.which("nft")))
    (tmp_path / "nft").chmod(0o755)
    notes, address = cloud.lab.folder("ovs1") / "dummy.txt", site.b.address
    with cloud.killed("ovs1", "l3"), monkeypatch.context() as patch:
        patch.setenv("PYTHONPATH", str(tmp_path))
        patch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
        daemon = start_l3(cloud, "ovs1", "raising,hanging,fwaas_v2,dummy")
        try:
            active = ["raising", "fwaas_v2", "dummy"]
            eventually(lambda: l3_agent(cloud, "ovs1")["configurations"]["extensions"] == active)
            firewall = Firewall(cloud, site.interfaces[1:], tcp(80), tcp(81, "deny"))
            assert [probe(site.a, address, port) for port in (80, 81)] == ["open", "silent"]
            mac = cloud.api.request("GET", f"ports/{site.interfaces[1]}")["mac_address"]
            expected = f"created {firewall.group['id']} {site.namespace} {mac}"
            eventually(lambda: notes.exists() and expected in notes.read_text())
            floating = site.floating_ip(site.a)["floating_ip_address"]
            eventually(lambda: site.outside.pings(floating))

            cloud.update("fwaas/firewall_rules", firewall.rules[1], destination_port="6666")
            firewall.wait("ERROR")
            for _ in range(3):
                assert probe(site.a, address, 80) == "silent"
                time.sleep(0.3)
            assert site.a.pings(OUTSIDE)
            firewall.order(firewall.rules[0])
            firewall.wait()
            eventually(lambda: probe(site.a, address, 80) == "open")
        finally:
            daemon.stop(signal.SIGKILL)


@pytest.mark.agents_only("it is about the L3 agent's insides")
def test_a_dead_agents_router_works_again_on_another_and_is_never_open(site, cloud):
    a, b = site.a, site.b
    Firewall(cloud, site.interfaces[1:], tcp(80))
    floating = site.floating_ip(b)["floating_ip_address"]
    eventually(lambda: probe(site.outside, floating, 80) == "open")
    leaks = b.capture("eth0", "icmp[icmptype] = icmp-echo")
    a.spawn("ping", "-q", "-i0.005", b.address)
    start_l3(cloud, "lb1", "firewall")
    cloud.cleanup.callback(Daemon(cloud.lab, "lb1", "l3").stop, signal.SIGKILL)
    second = eventually(lambda: l3_agent(cloud, "lb1"))

    with cloud.killed("ovs1", "l3"):
        site.inside("sh", "-c", "echo 0 > /proc/sys/net/ipv4/ip_forward")
        eventually(lambda: cloud.api.request("GET", f"agents/{second['id']}/l3-routers"), 60)
        eventually(lambda: probe(site.outside, floating, 80) == "open")
        eventually(lambda: probe(a, b.address, 80) == "open")
        assert a.pings(OUTSIDE)
    eventually(lambda: site.namespace not in cloud.machine("ovs1").run("ip", "netns"))
    assert leaks() == ""

    # A disabled agent gives its routers up.
    cloud.update("agents", second["id"], admin_state_up=False)
    eventually(lambda: site.namespace not in cloud.machine("lb1").run("ip", "netns"))
    Daemon(cloud.lab, "lb1", "l3").stop(signal.SIGKILL)
    cloud.delete("agents", second["id"])
