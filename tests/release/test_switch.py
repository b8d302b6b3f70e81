"""Today's agent takes over a switch from the release's."""

import pickle
from ipaddress import ip_network

import pytest

from ml2core.api.datapath import Rule
from ml2core.testing.machines import eventually
from tests.agent.test_openvswitch import UserspaceSwitch, losing_nothing

pytestmark = [pytest.mark.external, pytest.mark.packets]


class TestUpgrade(UserspaceSwitch):
    copy_routes = False

    def test_no_packet_is_lost(self, site, probe):
        a, b = site.vm(0, 1), site.vm(0, 2)
        host, group = a.host, frozenset(ip_network(f"10.0.0.{n}") for n in range(1, 50))
        rules = frozenset({Rule("egress", 4), Rule("ingress", 4, 17, (7, 9), remotes=group)})
        for vm in (a, b):
            vm.change(sources=vm.own_sources(), rules=rules)
        (host.directory / "wanted").write_bytes(pickle.dumps(site.wanted(host)))

        def has_conjunctions():
            return "conjunction" in host.commands.run("ovs-ofctl", "dump-flows", "br-int")

        assert probe("release", "wire", host.namespace, host.directory) == {}
        assert eventually(lambda: a.echoes(b, port=8)) and not has_conjunctions()
        losing_nothing(a, b, lambda: (site.restart(), site.apply()))
        assert has_conjunctions() and not a.connects(b)
