"""What every datapath must do, tested with real packets between network namespaces."""

# A closure given to `eventually` has ended before its loop goes on.
# ruff: noqa: B023

import json
import socket
import threading
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from ipaddress import ip_network

import pytest

from ml2core.api.datapath import (
    PORT_PROTOCOLS,
    Datapath,
    Qos,
    RateLimit,
    Rule,
    Source,
    announcements,
)

from . import frames
from .filtering import FilteringTests
from .machines import Vm, eventually, received
from .site import Site
from .trunks import TrunkTests

_IP_AND_UDP_HEADERS = 28
_EXPERIMENTAL_ETHERTYPE = b"\x88\xb6"


class DatapathContract(FilteringTests, TrunkTests):
    """Set `datapath` and `network_types`, and define `prepare_host`. The tests need root."""

    def test_it_describes_itself_in_json(self, site: Site) -> None:
        datapath = site.hosts[0].datapath
        reported = json.loads(json.dumps(datapath.configurations()))
        assert datapath.agent_type
        if site.segment.network_type in reported.get("tunnel_types", ()):
            assert reported["tunneling_ip"] == site.hosts[0].address

    def test_it_finds_a_device_and_notices_when_it_is_made_anew(self, site: Site) -> None:
        a, b = site.pair()
        site.apply()
        before = a.host.datapath.devices()[a.port.device]
        self.remove_device(a)
        assert a.port.device not in a.host.datapath.devices()
        a.boot(self.make_device(a), site.segment)
        assert a.host.datapath.devices()[a.port.device] != before
        site.apply()
        assert eventually(lambda: a.connects(b))

    def test_its_watchers_tell_of_new_devices(self, site: Site) -> None:
        changed = threading.Event()
        workers = site.hosts[0].datapath.watch(changed.set)
        if not workers:
            pytest.skip("the agent polls this datapath")
        for worker in workers:
            worker.start()
        try:
            assert eventually(lambda: site.vm(0, 1) and changed.wait(1))
        finally:
            for worker in workers:
                worker.stop()
                worker.wait()

    def test_each_network_type_joins_its_ports_and_no_others(self, site: Site) -> None:
        # A physical network has only one flat network.
        types = [*self.network_types, *{self.network_types[0]} - {"flat"}]
        networks = [
            (site.vm(0, 1, segment), site.vm(int(segment.network_type != "local"), 2, segment))
            for segment in map(site.new_segment, types)
        ]
        site.apply()
        for a, b in networks:
            full = a.port.segment.mtu - _IP_AND_UDP_HEADERS
            assert eventually(lambda: a.echoes(b, full)), a.port.segment
            assert eventually(lambda: b.connects(a, version=6)), a.port.segment
        for a, b in networks:
            content = frames.udp("10.0.0.1", "10.0.0.2", (9, 9))
            strangers = [vm.capture() for other in networks if a not in other for vm in other]
            sent = {"unicast": a.frame(content, b), "broadcast": a.frame(content)}
            assert a.delivers(b, **sent) == set(sent), a.port.segment
            for capture in strangers:
                with capture:
                    assert not [frame for frame in received(capture, 0) if content in frame]

    def test_a_flat_network_is_no_way_into_or_out_of_a_vlan(self, site: Site) -> None:
        if "flat" not in self.network_types:
            pytest.skip("the datapath has no flat networks")
        vm, far = site.vm(0, 1, site.new_segment("flat")), site.hosts[1]
        site.apply()
        with vm.capture() as inside, far.capture(far.provider) as wire:
            assert eventually(lambda: "untagged" in frames_that_pass(inside, wire, vm.mac))
            assert frames_that_pass(inside, wire, vm.mac) == {"untagged"}
            assert frames_that_pass(wire, inside, "fa:16:3e:00:00:77") == {"untagged"}

    def test_a_port_follows_its_networks_mtu(self, site: Site) -> None:
        small = replace(site.segment, mtu=1280)
        a, b = site.vm(0, 1, small), site.vm(1, 2, small)
        site.apply()
        for vm in (a, b):
            vm.ip(f"link set dev eth0 mtu {site.segment.mtu}")
            vm.change(segment=site.segment)
        site.apply()
        assert eventually(lambda: a.echoes(b, site.segment.mtu - _IP_AND_UDP_HEADERS))

    def test_only_a_port_that_is_wanted_and_up_passes_anything(self, site: Site) -> None:
        a, b = site.vm(0, 1), site.vm(0, 2)
        site.vms.remove(b)
        site.apply()
        assert _cut_off(a, b)
        site.vms.append(b)
        for up in (True, False, True):
            b.change(admin_state_up=up)
            site.apply()
            assert eventually(lambda: a.connects(b)) if up else eventually(lambda: _cut_off(a, b))
        site.vms.remove(b)
        site.restart()
        site.apply()
        assert eventually(lambda: _cut_off(a, b))

    def test_a_port_that_cannot_be_wired_fails_alone(self, site: Site) -> None:
        a, b = site.pair()
        strange, gone = site.vm(0, 3, site.new_segment("carrier-pigeon")), site.vm(0, 4)
        self.remove_device(gone)
        failed = site.try_apply()
        assert failed.keys() == {strange.port_id, gone.port_id}
        assert all(failed.values())
        assert eventually(lambda: a.connects(b))

    def test_the_extremes_that_the_api_allows_are_wired(self, site: Site) -> None:
        a, b = site.pair()
        everywhere = frozenset(map(ip_network, ("0.0.0.0/0", "::/0")))
        rules = {Rule("ingress", 4, number) for number in (0, 2, 47, 58, 112, 255)}
        rules |= {Rule("ingress", 6, number) for number in (1, 44, 50, 112)}
        rules |= {Rule("ingress", 4, number, (0, 65535)) for number in PORT_PROTOCOLS}
        rules |= {Rule("egress", 6, number, (65535, 65535)) for number in PORT_PROTOCOLS}
        rules |= {Rule("egress", 4, 1, None, 0), Rule("egress", 6, 58, None, 255, 255)}
        rules |= {Rule("egress", 4, remotes=frozenset({ip_network("0.0.0.0/0")}))}
        slowest, fastest = RateLimit(1, 2**31 - 1), RateLimit(2**31 - 1, 1)
        extremes = {
            "sources": a.own_sources() | {Source(a.mac, prefix) for prefix in everywhere},
            "rules": frozenset(rules),
            "qos": Qos(fastest, RateLimit(2**31 - 1, 2**31 - 1), 0),
        }
        features = a.host.datapath.features
        a.change(**{name: value for name, value in extremes.items() if name in features})
        site.vm(0, 3, addresses=frozenset(), qos=Qos(slowest, RateLimit(1), 63))
        site.apply()
        assert eventually(lambda: a.connects(b) and b.connects(a))

    def test_it_removes_its_own_devices_and_no_others(self, site: Site) -> None:
        host = site.hosts[0]
        host.ip("link add name bystander up type bridge")
        a = site.vm(0, 1, qos=Qos(RateLimit(1000), RateLimit(1000)))

        def devices() -> set[str]:
            return {link["ifname"] for link in host.commands.json("ip", "-json", "link", "show")}

        before = devices()
        site.apply()
        site.vms.remove(a)
        site.restart()
        site.apply()
        assert "bystander" in devices() <= before
        host.ip("link delete dev bystander")

    def test_repairs_restarts_and_other_ports_changes_lose_no_packet(self, site: Site) -> None:
        a, b = site.pair()
        for vm in (a, b):
            vm.change(**self.fully_featured(vm))
        site.apply()
        assert eventually(lambda: a.echoes(b))

        def disturb() -> None:
            site.apply()
            site.restart()
            site.apply()
            newcomer = site.vm(1, 3)
            newcomer.change(**self.fully_featured(newcomer))
            site.apply()
            site.vms.remove(newcomer)
            site.apply()

        with (
            a.bound(4, socket.SOCK_DGRAM) as client,
            b.bound(4, socket.SOCK_DGRAM, 7) as server,
            ThreadPoolExecutor(1) as thread,
        ):
            disturbance = thread.submit(disturb)
            while not disturbance.done():
                for sender, receiver in ((client, server), (server, client)):
                    sender.sendto(b"x", receiver.getsockname())
                    assert next(received(receiver, 10), None), "a packet was lost"
                time.sleep(0.001)
            disturbance.result()

    def test_arp_for_a_known_address_stays_out_of_the_tunnel(self, site: Site) -> None:
        site.requires("tunnels")
        (a, b), c = site.pair(), site.vm(0, 3)
        site.apply()
        with b.host.capture(b.host.uplink) as underlay:
            assert eventually(lambda: a.connects(b))
            assert eventually(lambda: a.connects(c))
            seen = list(received(underlay))
        assert [frame for frame in seen if socket.inet_aton(b.addresses[4]) in frame]
        for known in (b, c):
            question = frames.arp(a.mac, a.addresses[4], known.addresses[4])
            assert not [frame for frame in seen if question in frame]

    def test_a_host_hears_of_a_network_only_while_it_has_a_port_there(self, site: Site) -> None:
        site.requires("tunnels")
        a, b = site.pair()
        site.apply()
        content = frames.udp(a.addresses[4], b.addresses[4], (9, 9))

        def crosses() -> bool:
            with b.host.capture(b.host.uplink) as underlay, a.capture() as out:
                out.send(a.frame(content))
                out.send(a.frame(content, b))
                return any(content in frame for frame in received(underlay))

        assert eventually(crosses)
        site.vms.remove(b)
        site.restart()
        site.apply()
        assert eventually(lambda: not crosses())

    def test_a_port_moves_to_another_host_and_back(self, site: Site) -> None:
        a, b = site.pair()
        for host in (0, 1):
            site.apply()
            site.vms.remove(b)
            b = site.vm(host, 2)
            site.apply()
            assert eventually(lambda: b.connects(a) and a.connects(b))

    def test_an_incoming_port_draws_no_traffic_and_is_ready_for_it(self, site: Site) -> None:
        site.requires("incoming")
        (a, near), b, target = site.pair(), site.vm(0, 3), site.vm(1, 3, incoming=True)
        target.ip("link set dev eth0 down")
        site.apply()
        assert eventually(lambda: a.connects(b) and near.connects(b))
        # Other hosts learn of the move before the target does.
        site.vms.remove(b)
        target.ip("link set dev eth0 up")
        target.change(incoming=False)
        a.host.datapath.apply(site.wanted(a.host))
        assert eventually(lambda: target.connects(a) and a.connects(target))
        site.apply()
        assert eventually(lambda: near.connects(target))

    @pytest.mark.parametrize("secured", [True, False], ids=["address pair", "no port security"])
    def test_a_virtual_address_is_found_and_announced(self, site: Site, secured: bool) -> None:
        (a, b), c = site.pair(), site.vm(1, 3)
        if secured:
            site.requires("sources")
            for vm in (b, c):
                pairs = {Source(vm.mac, ip_network(each)) for each in ("10.0.0.99", "fd00::99")}
                vm.change(**self.fully_featured(vm) | {"sources": vm.own_sources() | pairs})
        site.apply()
        b.ip("address add 10.0.0.99/24 dev eth0", "address add fd00::99/64 dev eth0 nodad")
        b.addresses = {4: "10.0.0.99", 6: "fd00::99"}
        assert eventually(lambda: a.connects(b) and a.connects(b, version=6))
        sent = {
            "reply": b.frame(frames.arp(b.mac, "10.0.0.99", "10.0.0.99", reply=True)),
            "own": b.frame(frames.arp(b.mac, "10.0.0.2", "10.0.0.2")),
            "arp": b.frame(frames.arp(b.mac, "10.0.0.99", "10.0.0.99")),
            "advertisement": b.frame(frames.advertisement("fd00::99", "fd00::99")),
        }
        for neighbour in (a, c):
            assert b.delivers(neighbour, **sent) == set(sent)

    def test_neighbours_hear_what_is_announced_for_a_port(self, site: Site) -> None:
        if type(site.hosts[0].datapath).announce is Datapath.announce:
            pytest.skip("the datapath announces nothing")
        for segment in map(site.new_segment, sorted({*self.network_types} - {"local"})):
            far, near, owner = (site.vm(h, n, segment) for h, n in ((0, 1), (1, 2), (1, 3)))
            owner.change(**self.fully_featured(owner))
            site.apply()
            assert eventually(lambda: far.connects(near))
            wrong = "dev eth0 lladdr fa:16:3e:00:00:77 nud reachable"
            for vm in (far, near):
                vm.ip(*(f"neighbour replace {each} {wrong}" for each in owner.addresses.values()))
            with owner.capture() as own:
                owner.host.datapath.announce([owner.port])
                assert not set(received(own)) & set(announcements(owner.port)), segment
            for vm in (far, near):
                assert eventually(lambda: vm.commands.run("ip", "neighbour").count(owner.mac) == 2)

    @pytest.mark.parametrize("direction", ["egress", "ingress"])
    def test_a_limit_holds_changes_and_goes(self, site: Site, direction: str) -> None:
        site.requires("qos")
        a, b = site.vm(0, 1), site.vm(0, 2)
        sender, receiver = (a, b) if direction == "egress" else (b, a)
        for kbps in (1000, 3000):
            limit = RateLimit(kbps)
            a.change(qos=Qos(egress=limit) if direction == "egress" else Qos(ingress=limit))
            site.apply()
            assert eventually(lambda: a.echoes(b))
            assert eventually(lambda: 0.8 < _kbps(sender, receiver) / kbps < 1.2)
        assert eventually(lambda: _kbps(receiver, sender) > 5000)
        a.change(qos=Qos())
        site.restart()
        site.apply()
        assert eventually(lambda: _kbps(sender, receiver) > 5000)

    @pytest.mark.parametrize("version", [4, 6])
    def test_what_a_port_sends_is_marked(self, site: Site, version: int) -> None:
        site.requires("qos")
        a, b = site.pair()

        def marks() -> dict[bytes, int]:
            with b.capture() as capture:
                if not a.echoes(b, 999, version):
                    return {}
                return {
                    frame[6:12]: int.from_bytes(frame[14:16]) >> (2 if version == 4 else 6) & 63
                    for frame in received(capture, 0)
                    if len(frame) > 999
                }

        for dscp in (46, 10, None):
            a.change(qos=Qos(dscp=dscp))
            site.apply()
            assert eventually(lambda: list(marks().values()) == [dscp or 0, 0])


def frames_that_pass(out: socket.socket, into: socket.socket, mac: str) -> set[str]:
    """Broadcast a frame with each kind of VLAN tag, and one with none. Name those that arrive."""
    tags = {
        "untagged": (),
        "802.1Q": ((100, 0x8100),),
        "802.1ad": ((100, 0x88A8),),
        "QinQ": ((100, 0x9100),),
        "behind a priority tag": ((100, 0x8100), (0, 0x8100)),
    }
    marks = {name: uuid.uuid4().bytes * 3 for name in tags}
    for name, stack in tags.items():
        content = _EXPERIMENTAL_ETHERTYPE + marks[name]
        for vlan_id, ethertype in stack:
            content = frames.tagged(vlan_id, content, ethertype)
        out.send(frames.ethernet(mac, frames.BROADCAST, content))
    heard = b"".join(received(into))
    return {name for name, mark in marks.items() if mark in heard}


def _cut_off(a: Vm, b: Vm) -> bool:
    return not any(
        one.delivers(other, arp=one.frame(frames.arp(one.mac, one.addresses[4], "10.0.0.200")))
        for one, other in ((a, b), (b, a))
    )


def _kbps(sender: Vm, receiver: Vm) -> float:
    """Offer 8 Mbit/s, and measure what arrives once a burst has been used up."""
    warm_up, seconds, size = 0.3, 0.5, 1000
    with (
        sender.bound(4, socket.SOCK_DGRAM) as out,
        receiver.bound(4, socket.SOCK_DGRAM) as into,
    ):
        start, sent, counted = time.monotonic(), 0, 0
        while (elapsed := time.monotonic() - start) < warm_up + seconds:
            if sent < elapsed * 1000:
                sent += 1
                out.sendto(bytes(size), into.getsockname())
            else:
                time.sleep(0.001)
            counted += sum(len(data) for data in received(into, 0) if elapsed > warm_up)
    return counted * 8 / 1000 / seconds
