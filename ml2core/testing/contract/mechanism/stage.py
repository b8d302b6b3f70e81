"""The steps that scenes are made of, and what must hold after each of them."""

import contextlib
import copy
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from ml2core.api import RequestContext, ResourceDict, constants

from ...fake_agent import FakeAgent
from .. import rules
from ..bench import Bench
from ..report import Rule
from ..settings import MechanismSettings
from .neighbours import Rival
from .spy import Spy

HOST = "binding:host_id"
#: The method at fault, and what it did.
Problem = tuple[str, str] | None

_GRACE_SECONDS = 1.5
_BACKEND_SECONDS = 10


@dataclass(frozen=True)
class Case:
    """A kind of port on a kind of network."""

    title: str
    network: Mapping[str, Any]
    port: Mapping[str, Any] = field(default_factory=dict)


class Stage:
    def __init__(self, contract: MechanismSettings, bench: Bench, rival: Rival) -> None:
        self.contract, self.bench, self.report = contract, bench, bench.report
        self.hosts = contract.hosts[0], contract.hosts[-1]
        self.has_backend = contract.read_backend() is not None
        self.spy = Spy(bench, self.read_backend if self.has_backend else None)
        self.agents: dict[tuple[str, str], FakeAgent] = {}
        #: The cases in which the driver has bound the port.
        self.own: list[Case] = []
        #: The cases in which a port could be made.
        self.accepted: list[Case] = []
        #: While the driver is behind, nothing is delivered or checked between steps.
        self.is_behind = False
        self._rival = rival
        self._used_segments: set[str] = set()
        self._operation = ""
        vlans = getattr(bench.core.conf, "ml2_type_vlan", {}).get("network_vlan_ranges", [])
        self.physical_networks = [entry.partition(":")[0] for entry in vlans] or ["physnet1"]
        self.spy.attach()
        bench.start_workers()
        self.spy.agent_types.add(bench.subject.agent_type or constants.AGENT_TYPE_OVS)
        self._add_agents()
        self._empty_backend = self.read_backend()

    def read_backend(self) -> object:
        return copy.deepcopy(self.contract.read_backend())

    def restart(self) -> None:
        self.bench.restart()
        self.spy.attach()
        self.bench.start_workers()

    @contextlib.contextmanager
    def network(self, case: Case, title: str = "") -> Iterator[ResourceDict | None]:
        """A network with a subnet, or None if it is refused. It is cleared away afterwards."""
        self.report.scene = f"{case.title}, {title}" if title else case.title
        network = self.create("network", {"name": "Kit-Network", **case.network})
        if network:
            self.subnet(network, "192.0.2.0/24")
        yield network
        self.clear()

    def subnet(self, network: ResourceDict, cidr: str, **more: Any) -> ResourceDict | None:
        own = {"name": "Kit-Subnet", "cidr": cidr, "ip_version": 6 if ":" in cidr else 4}
        return self.create("subnet", {"network_id": network["id"], **own, **more})

    def port(self, network: ResourceDict, case: Case, **more: Any) -> ResourceDict | None:
        usual = {"name": "Kit-Port", "device_owner": "compute:nova", "device_id": "vm-1"}
        attributes = {**usual, HOST: self.hosts[0], **case.port, **more}
        port = self.create("port", {"network_id": network["id"], **attributes})
        if port:
            self.accepted.append(case)
        if port and self._add_agents():
            self.update("port", port, {HOST: ""})
            port = self.update("port", port, {HOST: attributes[HOST]})
        if self.is_own(port) and not more and case not in self.own:
            self.own.append(case)
        return port

    def is_own(self, port: ResourceDict | None) -> bool:
        bound = port["binding:vif_details"].get("bound_drivers", {}) if port else {}
        return self.bench.name in bound.values()

    def create(self, kind: str, attributes: Mapping[str, Any]) -> ResourceDict | None:
        return self.step("create", self.bench.create, kind, attributes)

    def update(
        self, kind: str, resource: ResourceDict | None, changes: Mapping[str, Any]
    ) -> ResourceDict | None:
        return resource and self.step("update", self.bench.update, kind, resource, changes)

    def delete(self, kind: str, resource: ResourceDict | None) -> None:
        if resource:
            self.step("delete", self.bench.delete, kind, resource)

    def step(self, operation: str, request: Callable[..., Any], *args: Any) -> ResourceDict | None:
        self.spy.next_step()
        self._operation = "delete" if operation == "delete" else "update"
        result = self.bench.attempt(request, *args)
        if not self.is_behind:
            self.settle(wait=False)
        return result

    def stored(self, kind: str) -> list[ResourceDict]:
        """The networks, subnets or ports that there are."""
        return list(getattr(self.bench.core, f"get_{kind}s")(RequestContext()))

    def delete_all(self) -> None:
        """A network takes its subnets and DHCP ports with it."""
        for port in self.stored("port"):
            if port["device_owner"] != constants.DEVICE_OWNER_DHCP:
                self.delete("port", port)
        for network in self.stored("network"):
            self.delete("network", network)

    def clear(self) -> None:
        self.delete_all()
        if self.has_backend and not self.is_behind and not self.stored("network"):
            self.expect_backend(rules.CLEANS_UP, "The delete hooks", lambda: self._empty_backend)

    def settle(self, *, wait: bool = True) -> None:
        """Deliver what is owed, and check what then holds. Threads are waited for on request."""
        self.bench.drain()
        self.spy.blocks.judge()
        if wait or not self.bench.has_background:
            if self.spy.blocks.are_used:
                self._expect(rules.BLOCKS, self._open_block)
            self._expect(rules.DYNAMIC, self._misplaced_segment)

    def expect_backend(self, rule: Rule, where: str, wanted: Callable[[], object]) -> None:
        def difference() -> Problem:
            found, expected = self.read_backend(), wanted()
            what = f"left the backend at {found!r}\n    instead of {expected!r}"
            return None if found == expected else (where, what)

        self.report.check(rule, True)
        self._expect(rule, difference, self.contract.patience or _BACKEND_SECONDS)

    def _expect(
        self, rule: Rule, find: Callable[[], Problem], seconds: float | None = None
    ) -> None:
        if self.report.is_closed(rule):
            return
        seconds = seconds or self.contract.patience
        deadline = time.monotonic() + (seconds or _GRACE_SECONDS)
        while (problem := find()) and self.bench.has_background and time.monotonic() < deadline:
            time.sleep(0.01)
            self.report.progress += 1
            self.bench.drain()
        if problem and self.bench.has_background and not seconds:
            advice = "its threads may need longer. Set `patience` to their limit in seconds"
            self.report.leave_undecided(rule, f"{' '.join(problem)}, but {advice}")
        elif problem := problem and find():
            self.report.fault(rule, *problem)

    def _open_block(self) -> Problem:
        ports = self.stored("port")
        bound = [p["id"] for p in ports if p["binding:vif_type"] not in constants.UNBOUND_VIF_TYPES]
        # The L2 block is the agent's to complete.
        blocks = self.bench.insides.blocks(bound) - {constants.L2_AGENT_ENTITY}
        if blocks and not self.spy.withheld:
            return "update_port_postcommit", f"left the block {min(blocks)!r} on a bound port"
        return None

    def _misplaced_segment(self) -> Problem:
        core, hook = self.bench.core, f"{self._operation}_port_postcommit or _precommit"
        for key, segment in list(self.spy.allocated.items()):
            present = core.get_network_segments(RequestContext(), segment["network_id"], True)
            is_present = any(each["id"] == key for each in present)
            is_in_use = bool(core.get_ports_on_segment(RequestContext(), segment))
            if is_in_use and key not in self._rival.allocated:
                self._used_segments.add(key)
                self.report.check(rules.DYNAMIC, True)
            if is_in_use and not is_present:
                return hook, "released a dynamic segment on which a port is still bound"
            is_left = is_present and not is_in_use and key in self._used_segments
            if is_left and not self.spy.withheld:
                return hook, "kept a dynamic segment after its last port had left"
            if not is_present:
                del self.spy.allocated[key]
        return None

    def _add_agents(self) -> bool:
        """Give both hosts an agent of each type that the driver has asked for."""
        missing = {(h, t) for h in self.hosts for t in self.spy.agent_types} - self.agents.keys()
        for host, agent_type in sorted(missing):
            usual = {
                "tunnel_types": ["vxlan", "gre", "geneve"],
                "tunneling_ip": f"198.51.100.{self.hosts.index(host) + 1}",
                "bridge_mappings": {n: f"br-{n}" for n in ["physnet1", *self.physical_networks]},
            }
            reported = {**usual, **self.contract.agent}
            self.agents[host, agent_type] = self.bench.agent(host, agent_type, **reported)
        return bool(missing)
