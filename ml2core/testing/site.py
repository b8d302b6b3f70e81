"""Two hosts on one switch, and the part that the agent would play for them."""

import contextlib
import itertools
import uuid
from collections.abc import Iterator, Mapping
from dataclasses import replace
from ipaddress import ip_address
from typing import Any, ClassVar

import pytest

from ml2core.api.datapath import Forwarding, HostState, Remote, Segment, tap_name

from .machines import Host, Machine, Vm

TUNNEL_TYPES = ("vxlan", "gre", "geneve")


class SiteFixtures:
    #: The datapath's entry-point name.
    datapath: ClassVar[str]
    #: The network types to test. Most tests use only the first, which must reach other hosts.
    network_types: ClassVar[tuple[str, ...]] = ("vxlan",)

    def prepare_host(self, host: Host) -> str:
        """Give the host its address and start its switch; return the datapath's ini text."""
        raise NotImplementedError(f"{type(self).__name__} must define prepare_host")

    def make_device(self, vm: Vm) -> str:
        """Give the VM an eth0 on its host, and return the key that `devices` has for it."""
        name = tap_name(vm.port_id)
        vm.host.wire(name, vm, "eth0")
        return name

    def remove_device(self, vm: Vm) -> None:
        vm.ip("link delete dev eth0")

    @pytest.fixture(scope="class")
    @classmethod
    def hosts(cls, tmp_path_factory: pytest.TempPathFactory) -> Iterator[tuple[Host, ...]]:
        with contextlib.ExitStack() as cleanup:
            switch = Machine(cleanup)
            switch.ip(*(f"link add name {n} up type bridge" for n in (Host.uplink, Host.provider)))
            hosts = []
            for number in (1, 2):
                host = Host(cleanup, tmp_path_factory.mktemp("host"), f"192.0.2.{number}")
                for device in (host.uplink, host.provider):
                    switch.wire(f"{device}-{number}", host, device)
                    switch.ip(f"link set dev {device}-{number} master {device} up")
                host.ini.write_text(cls().prepare_host(host))
                host.start(cls.datapath)
                hosts.append(host)
            yield tuple(hosts)

    @pytest.fixture
    def site(self, hosts: tuple[Host, ...]) -> Iterator["Site"]:
        with contextlib.ExitStack() as cleanup:
            for host in hosts:
                cleanup.callback(lambda host: host.datapath.apply(HostState()), host)
            yield Site(self, hosts, cleanup)


class Site:
    def __init__(
        self, fixtures: SiteFixtures, hosts: tuple[Host, ...], cleanup: contextlib.ExitStack
    ) -> None:
        self.hosts = hosts
        #: The VMs whose ports are wanted.
        self.vms: list[Vm] = []
        self._fixtures = fixtures
        self._cleanup = cleanup
        self._segmentation_ids = itertools.count(100)
        self.segment = self.new_segment(fixtures.network_types[0])

    def requires(self, feature: str) -> None:
        tunnels = ["tunnels"] if self.segment.network_type in TUNNEL_TYPES else []
        if feature not in (*self.hosts[0].datapath.features, *tunnels):
            pytest.skip(f"the datapath has no {feature}")

    def new_segment(self, network_type: str) -> Segment:
        number = None if network_type in ("flat", "local") else next(self._segmentation_ids)
        physical = "physnet1" if network_type in ("flat", "vlan") else None
        return Segment(str(uuid.uuid4()), network_type, number, physical, mtu=1400)

    def vm(self, host: int, number: int, segment: Segment | None = None, **fields: Any) -> Vm:
        vm = Vm(self._cleanup, self.hosts[host], number)
        vm.boot(self._fixtures.make_device(vm), segment or self.segment)
        vm.change(**fields)
        self.vms.append(vm)
        return vm

    def pair(self) -> tuple[Vm, Vm]:
        """A VM on each host. Nothing is applied yet."""
        return self.vm(0, 1), self.vm(1, 2)

    def restart(self) -> None:
        for host in self.hosts:
            host.start(self._fixtures.datapath)

    def wanted(self, host: Host) -> HostState:
        ports = tuple(vm.port for vm in self.vms if vm.host is host)
        tables = {
            port.segment.network_id: Forwarding()
            for port in ports
            if port.segment.network_type in TUNNEL_TYPES
        }
        for vm in self.vms:
            table = tables.get(vm.port.segment.network_id)
            if table and vm.host is not host and not vm.port.incoming:
                endpoint = ip_address(vm.host.address)
                remotes = {Remote(vm.mac, address, endpoint) for address in vm.port.addresses}
                tables[vm.port.segment.network_id] = replace(
                    table, flood=table.flood | {endpoint}, remotes=table.remotes | remotes
                )
        return HostState(ports, tables)

    def try_apply(self) -> Mapping[str, str]:
        failed: dict[str, str] = {}
        for host in self.hosts:
            failed |= host.datapath.apply(self.wanted(host))
        return failed

    def apply(self) -> None:
        failed = self.try_apply()
        assert not failed, f"the datapath could not wire some ports: {failed}"
