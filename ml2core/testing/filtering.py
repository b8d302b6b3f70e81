"""The part of the datapath contract that tests security groups and anti-spoofing."""

import socket
from dataclasses import replace
from ipaddress import ip_network
from typing import Any, Literal

import pytest

from ml2core.api.datapath import Prefix, Qos, RateLimit, Rule, Source

from . import frames
from .machines import Vm, eventually, received
from .site import Site, SiteFixtures

_TCP, _UDP = 6, 17
_ANY_EGRESS = frozenset({Rule("egress", 4), Rule("egress", 6)})
_EVERYTHING = _ANY_EGRESS | {Rule("ingress", 4), Rule("ingress", 6)}

_each_version = pytest.mark.parametrize("version", [4, 6])


def _flows(sender: socket.socket, receiver: socket.socket) -> bool:
    sender.send(b"x")
    return next(received(receiver), None) is not None


def _stateless(*rules: Rule) -> frozenset[Rule]:
    return frozenset(replace(rule, stateful=False) for rule in rules)


class FilteringTests(SiteFixtures):
    def fully_featured(self, vm: Vm) -> dict[str, Any]:
        """Fields that use each of the datapath's features, and hinder nothing."""
        limit = RateLimit(100_000)
        fields = {"sources": vm.own_sources(), "rules": _EVERYTHING, "qos": Qos(limit, limit, 10)}
        return {name: fields[name] for name in vm.host.datapath.features & fields.keys()}

    @_each_version
    @pytest.mark.parametrize("far", [0, 1], ids=["one host", "two hosts"])
    def test_a_connection_needs_a_rule_and_ends_with_it(
        self, site: Site, version: Literal[4, 6], far: int
    ) -> None:
        site.requires("rules")
        a, b = site.vm(0, 1, rules=_ANY_EGRESS), site.vm(far, 2, rules=_ANY_EGRESS)
        site.apply()
        assert not a.connects(b, 80, version)
        web, mail = (Rule("ingress", version, _TCP, (port, port)) for port in (80, 25))
        b.change(rules=_ANY_EGRESS | {web, mail})
        site.apply()
        with a.connection(b, 80, version) as doomed, a.connection(b, 25, version) as spared:
            assert eventually(lambda: _flows(*doomed) and _flows(*reversed(doomed)))
            assert not b.connects(a, 80, version)
            b.change(rules=_ANY_EGRESS | {mail})
            if far:
                site.restart()
            site.apply()
            assert eventually(lambda: not _flows(*doomed))
            assert not _flows(*reversed(doomed))
            assert eventually(lambda: _flows(*spared) and _flows(*reversed(spared)))

    def test_a_connection_ends_with_its_egress_rule(self, site: Site) -> None:
        site.requires("rules")
        a, b = site.vm(0, 1, rules=_EVERYTHING), site.vm(0, 2)
        site.apply()
        with a.connection(b) as ends:
            a.change(rules=_EVERYTHING - _ANY_EGRESS)
            site.apply()
            assert eventually(lambda: not _flows(*ends))
            assert not _flows(*reversed(ends))
        assert eventually(lambda: b.connects(a))

    @_each_version
    @pytest.mark.parametrize("stateful", [True, False], ids=["stateful", "stateless"])
    def test_a_rule_matches_only_what_it_names(
        self, site: Site, version: Literal[4, 6], stateful: bool
    ) -> None:
        site.requires("rules" if stateful else "stateless")
        a, b = site.pair()
        net, bits = ("10.0.0.", 30) if version == 4 else ("fd00::", 126)
        icmp, echo, other = (1, 8, 13) if version == 4 else (58, 128, 139)
        overlapping = frozenset(map(ip_network, (f"{net}0/{bits}", f"{net}1", f"{net}9")))
        rules = {
            Rule("ingress", version, _UDP, (1000, 1099)),
            Rule("ingress", version, _UDP, (2000, 2000), remotes=overlapping),
            Rule("ingress", version, _UDP, (3000, 3000), remotes=frozenset()),
            Rule("ingress", 6 if version == 4 else 4, _UDP, (4000, 4000)),
            Rule("ingress", version, _TCP, (5000, 5000)),
            Rule("ingress", version, icmp, icmp_type=echo, icmp_code=0),
            Rule("egress", version, _UDP, (53, 53), remotes=overlapping),
        }
        if not stateful:
            rules.add(Rule("egress", version, _UDP, (1024, 65535)))
        b.change(rules=frozenset(rules) if stateful else _stateless(*rules))
        site.apply()
        here, there = a.addresses[version], b.addresses[version]
        assert eventually(lambda: a.echoes(b, 5000, version, port=1050)), "fragments must pass"
        sent = {
            f"port {port}": frames.udp(here, there, (9, port))
            for port in (999, 1000, 1099, 1100, 2000, 3000, 4000, 5000)
        }
        sent |= {f"from {n}": frames.udp(f"{net}{n}", there, (9, 2000)) for n in (3, 4, 9)}
        sent |= {"echo": frames.icmp(here, there, echo), "other": frames.icmp(here, there, other)}
        sent |= {"tagged": frames.tagged(5, frames.udp(here, there, (9, 9)))}
        passed = a.delivers(b, **{name: a.frame(content, b) for name, content in sent.items()})
        assert passed == {"port 1000", "port 1099", "port 2000", "from 3", "from 9", "echo"}
        sent = {f"to {n}": frames.udp(there, f"{net}{n}", (9, 53)) for n in (1, 4)}
        sent |= {"port 54": frames.udp(there, here, (9, 54))}
        assert b.delivers(a, **{n: b.frame(content, a) for n, content in sent.items()}) == {"to 1"}

    @_each_version
    @pytest.mark.parametrize("far", [0, 1], ids=["one host", "two hosts"])
    def test_a_stateless_rule_judges_each_packet_alone(
        self, site: Site, version: Literal[4, 6], far: int
    ) -> None:
        site.requires("stateless")
        icmp, unreachable, echo_reply = (1, 3, 0) if version == 4 else (58, 1, 129)
        inward = Rule("ingress", version, _TCP, (80, 80)), Rule("ingress", version, _UDP)
        a, b = site.vm(0, 1, rules=_EVERYTHING), site.vm(far, 2, rules=_stateless(*inward))
        site.apply()
        here, there = a.addresses[version], b.addresses[version]
        question = frames.udp(here, there, (7, 9))
        answers = {
            "reply": b.frame(frames.udp(there, here, (9, 7)), a),
            "error": b.frame(frames.icmp(there, here, unreachable, bytes(4) + question[2:]), a),
        }
        assert eventually(lambda: a.delivers(b, question=a.frame(question, b)))
        assert not b.delivers(a, **answers)
        assert not a.connects(b, 80, version)

        outward = Rule("egress", version, _TCP, (1024, 65535)), Rule("egress", version, _UDP)
        errors = Rule("egress", version, icmp, icmp_type=unreachable)
        b.change(rules=_stateless(*inward, *outward, errors))
        site.apply()
        assert eventually(lambda: a.connects(b, 80, version))
        assert eventually(lambda: a.delivers(b, question=a.frame(question, b)))
        assert b.delivers(a, **answers) == set(answers)
        assert eventually(lambda: a.echoes(b, 5000, version)), "fragments must pass"
        assert not a.connects(b, 81, version)

        # What belongs to no connection passes too.
        a.change(rules=None)
        b.change(rules=_stateless(Rule("ingress", version, icmp, icmp_type=echo_reply)))
        site.apply()
        unasked = a.frame(frames.icmp(here, there, echo_reply), b)
        assert eventually(lambda: a.delivers(b, unasked=unasked))
        assert not a.delivers(b, question=a.frame(question, b))

    @_each_version
    def test_a_rule_follows_a_long_list_of_remotes(
        self, site: Site, version: Literal[4, 6]
    ) -> None:
        site.requires("rules")
        a, b = site.pair()
        form, bits = ("10.1.{}.{}", 26) if version == 4 else ("fd01:{}:{}::", 48)
        listed = {ip_network(f"{form.format(n, 0)}/{bits}") for n in range(250)}
        senders = {"listed": (7, 0), "beside it": (7, 64), "taken off": (9, 0)}
        sent = {
            name: a.frame(frames.udp(form.format(*place), b.addresses[version], (9, 9)), b)
            for name, place in senders.items()
        }

        def allow(remotes: set[Prefix]) -> None:
            b.change(rules=frozenset({Rule("ingress", version, remotes=frozenset(remotes))}))
            site.apply()

        allow(listed)
        assert eventually(lambda: a.delivers(b, **sent) == {"listed", "taken off"})
        allow(listed - {ip_network(f"{form.format(9, 0)}/{bits}")})
        assert eventually(lambda: a.delivers(b, **sent) == {"listed"})

    @_each_version
    @pytest.mark.parametrize("stateful", [True, False], ids=["stateful", "stateless"])
    def test_rules_that_share_remotes_or_services_allow_only_their_own_pairs(
        self, site: Site, version: Literal[4, 6], stateful: bool
    ) -> None:
        site.requires("rules" if stateful else "stateless")
        a, b, c = (site.vm(0, number) for number in (1, 2, 3))
        net = "10.1.0." if version == 4 else "fd01::"
        # Each port's rules: a destination port, and the last digits of its remotes.
        allowed: dict[Vm, list[tuple[int, tuple[int, ...]]]] = {
            b: [(1, (1, 2)), (2, (1, 2)), (2, (2, 3)), (3, (2, 3)), (3, (4,))],
            c: [(3, (1, 2)), (1, (3, 4))],
        }
        for vm, pairs in allowed.items():
            remotes = [frozenset(ip_network(f"{net}{n}") for n in each) for _, each in pairs]
            rules = (
                Rule("ingress", version, _UDP, (port, port), remotes=each, stateful=stateful)
                for (port, _), each in zip(pairs, remotes, strict=True)
            )
            vm.change(rules=frozenset(rules))
        site.apply()
        for vm, pairs in allowed.items():
            there = vm.addresses[version]
            sent = {
                f"{n} to {port}": a.frame(frames.udp(f"{net}{n}", there, (9, port)), vm)
                for n in range(1, 6)
                for port in range(1, 5)
            }
            assert a.delivers(vm, **sent) == {f"{n} to {p}" for p, each in pairs for n in each}

    def test_broadcast_is_judged_for_each_port(self, site: Site) -> None:
        site.requires("rules")
        a = site.vm(0, 1)
        ports = [site.vm(0, n, rules=_EVERYTHING if n % 2 else _ANY_EGRESS) for n in (2, 3, 4, 5)]
        site.apply()
        shout = a.frame(frames.udp("10.0.0.1", "10.0.0.255", (9, 9)))
        assert [bool(a.delivers(vm, shout=shout)) for vm in ports] == [False, True, False, True]

    def test_dhcp_and_neighbour_discovery_need_no_rule(self, site: Site) -> None:
        site.requires("rules")
        server, client = site.pair()
        client.change(**self.fully_featured(client) | {"rules": frozenset(), "qos": Qos()})
        site.apply()
        asked = {
            "discover": frames.udp("0.0.0.0", "255.255.255.255", (68, 67)),
            "renew": frames.udp("10.0.0.2", "10.0.0.1", (68, 67)),
            "solicit": frames.udp(client.link_local, "ff02::1:2", (546, 547)),
            "router?": frames.icmp(client.link_local, "ff02::2", 133),
            "arp": frames.arp(client.mac, "10.0.0.2", "10.0.0.200"),
        }
        answered = {
            "offer": frames.udp("10.0.0.1", "10.0.0.2", (67, 68)),
            "advertise": frames.udp(server.link_local, client.link_local, (547, 546)),
            "router!": frames.icmp(server.link_local, "ff02::1", 134),
        }
        assert eventually(lambda: client.delivers(server, arp=client.frame(asked["arp"])))
        for one, other, sent in ((client, server, asked), (server, client, answered)):
            framed = {name: one.frame(content) for name, content in sent.items()}
            assert one.delivers(other, **framed) == set(sent)

    def test_networks_with_the_same_addresses_share_no_connection(self, site: Site) -> None:
        site.requires("rules")
        other = site.new_segment(self.network_types[-1])
        a, b = site.vm(0, 1, rules=_ANY_EGRESS), site.vm(0, 2)
        twin_a, twin_b = site.vm(0, 1, other, rules=_ANY_EGRESS), site.vm(0, 2, other)
        site.apply()
        question = a.frame(frames.udp("10.0.0.1", "10.0.0.2", (7, 9)), b)
        answer = b.frame(frames.udp("10.0.0.2", "10.0.0.1", (9, 7)), a)
        assert eventually(lambda: a.delivers(b, question=question))
        assert not twin_b.delivers(twin_a, answer=answer)
        assert b.delivers(a, answer=answer)

    @pytest.mark.parametrize("rules", [None, _EVERYTHING], ids=["no rules", "open rules"])
    def test_a_port_sends_only_as_itself(self, site: Site, rules: frozenset[Rule] | None) -> None:
        site.requires("sources")
        a, b = site.vm(0, 1), site.vm(0, 2)
        virtual, stolen = "00:00:5e:00:01:01", "fa:16:3e:00:00:77"
        pairs = {
            Source(a.mac, ip_network("10.1.0.0/24")),
            Source(a.mac, ip_network("fd01::/64")),
            Source(virtual, ip_network("10.0.0.50")),
        }
        a.change(sources=a.own_sources() | pairs, rules=rules)
        site.apply()

        def udp(source: str, ports: tuple[int, int] = (9, 9), mac: str = a.mac) -> bytes:
            content = frames.udp(source, b.addresses[6 if ":" in source else 4], ports)
            return frames.ethernet(mac, b.mac, content)

        def arp(mac: str, address: str, reply: bool = False) -> bytes:
            return a.frame(frames.arp(mac, address, "10.0.0.200", reply=reply), b)

        allowed = {
            "own": udp("10.0.0.1"),
            "own IPv6": udp("fd00::1"),
            "pair": udp("10.1.0.7"),
            "IPv6 pair": udp("fd01::7"),
            "pair with a MAC": udp("10.0.0.50", mac=virtual),
            "own ARP": arp(a.mac, "10.0.0.1"),
            "pair's ARP": arp(a.mac, "10.1.0.7", reply=True),
            "probe": arp(a.mac, "0.0.0.0"),
            "own advertisement": a.frame(frames.advertisement(a.link_local, "fd00::1"), b),
            "pair's advertisement": a.frame(frames.advertisement("fd00::1", "fd01::7"), b),
        }
        forged = {
            "address": udp("10.0.0.77"),
            "IPv6 address": udp("fd00::77"),
            "no address": udp("0.0.0.0"),
            "MAC": udp("10.0.0.1", mac=stolen),
            "pair without its MAC": udp("10.0.0.50"),
            "ARP": arp(a.mac, "10.0.0.77"),
            "ARP reply": arp(a.mac, "10.0.0.77", reply=True),
            "ARP's MAC": arp(stolen, "10.0.0.1"),
            "advertisement": a.frame(frames.advertisement("fd00::1", "fd00::77"), b),
            "router advertisement": a.frame(frames.icmp(a.link_local, "ff02::1", 134), b),
            "DHCP reply": udp("10.0.0.1", (67, 68)),
            "DHCPv6 reply": udp(a.link_local, (547, 546)),
            "tagged": a.frame(frames.tagged(5, frames.udp("10.0.0.1", "10.0.0.2", (8, 8))), b),
            "other protocol": a.frame(b"\x88\xb6" + b"neither IP nor ARP" * 3, b),
        }
        assert eventually(lambda: a.connects(b))
        assert a.delivers(b, **allowed, **forged) == set(allowed)
