"""The steps that scenes are made of, and what must hold after each of them."""

import contextlib
import copy
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from ml2core.api import RequestContext, ResourceDict, constants
from ml2core.managers.loading import implements

from ...fake_agent import FakeAgent
from .. import difference, rules
from ..report import Rule, raised
from ..settings import MechanismSettings
from .bench import FURTHER_KINDS, MechanismBench
from .neighbours import Rival
from .spy import HOOK, Spy

HOST = "binding:host_id"
#: The method at fault, and what it did.
Problem = tuple[str, str] | None
#: Returns None if it is refused.
Request = Callable[[], ResourceDict | None]

_GRACE_SECONDS = 1.5
_BACKEND_SECONDS = 10
_TRIES = 5


@dataclass(frozen=True)
class Case:
    """A kind of port on a kind of network."""

    title: str
    network: Mapping[str, Any]
    port: Mapping[str, Any] = field(default_factory=dict)


class Stage:
    def __init__(self, contract: MechanismSettings, bench: MechanismBench, rival: Rival) -> None:
        self.contract, self.bench, self.report = contract, bench, bench.report
        self.hosts = contract.hosts[0], contract.hosts[-1]
        self.has_backend = contract.read_backend() is not None
        self.has_outage = getattr(contract.outage, "__func__", None) is not MechanismSettings.outage
        self.spy = Spy(bench, self.read_backend if self.has_backend else None)
        self.agents: dict[tuple[str, str], FakeAgent] = {}
        #: The cases in which the driver has bound the port.
        self.own: list[Case] = []
        #: The cases in which a port could be made.
        self.accepted: list[Case] = []
        #: While the driver is behind, nothing is delivered or checked between steps.
        self.is_behind = False
        self.rival = rival
        self._used_segments: set[str] = set()
        self._operation = ""
        vlans = getattr(bench.core.conf, "ml2_type_vlan", {}).get("network_vlan_ranges", [])
        self.physical_networks = [entry.partition(":")[0] for entry in vlans] or ["physnet1"]
        self.spy.attach()
        bench.start_workers()
        self.spy.agent_types.add(bench.subject.agent_type or constants.AGENT_TYPE_OVS)
        self._add_agents()
        matches = map(HOOK.fullmatch, dir(bench.subject))
        hooks = [hook for hook in matches if hook and implements(bench.subject, hook[0])]
        #: The kinds for which the driver has a hook.
        self.kinds = {hook[2] for hook in hooks}
        #: A driver may learn all that it needs of a router from the router's ports.
        self.routes = "router" in self.kinds or bench.subject.runs_routers
        self.has_precommit = any(hook[3] == "precommit" for hook in hooks)
        #: Seconds spent so far in waiting for the driver's threads.
        self.waited = 0.0
        #: Whether the backend has been found wrong. After that, comparing it says nothing new.
        self.has_diverged = False
        #: Whether `expected_backend` can describe a network of several segments.
        self.knows_segments = True
        # Listing the groups creates the default one, which then stays to the end.
        self._lasting = [group["id"] for group in self.listed("security_group")]
        bench.drain()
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

    def usual_port(self, case: Case) -> dict[str, Any]:
        usual = {"name": "Kit-Port", "device_owner": "compute:nova", "device_id": "vm-1"}
        return {**usual, HOST: self.hosts[0], **case.port}

    def port(self, network: ResourceDict, case: Case, **more: Any) -> ResourceDict | None:
        attributes = self.usual_port(case) | more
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
        """A nested kind's attributes, and the result, name its parent."""
        parent = {k: v for k, v in attributes.items() if f"{{{k}}}" in FURTHER_KINDS.get(kind, "")}
        own = {key: value for key, value in attributes.items() if key not in parent}
        created = self.send("POST", _path(kind, parent), _wrapped(kind, own))
        return created and parent | created

    def update(
        self, kind: str, resource: ResourceDict | None, changes: Mapping[str, Any]
    ) -> ResourceDict | None:
        if not resource:
            return None
        return self.send("PUT", path_of(kind, resource), _wrapped(kind, changes))

    def delete(self, kind: str, resource: ResourceDict | None) -> ResourceDict | None:
        return self.send("DELETE", path_of(kind, resource)) if resource else None

    def send(self, method: str, path: str, body: object = None) -> ResourceDict | None:
        """None if the request is refused."""
        return self.step(method.lower(), self.bench.send, method, path, body)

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

    def listed(self, kind: str, **parent: str) -> list[ResourceDict]:
        found: Any = self.bench.attempt(self.bench.send, "GET", _path(kind, parent))
        return [parent | each for each in found or ()]

    def delete_all(self) -> None:
        """A network takes its subnets and DHCP ports with it."""
        for port in self.stored("port"):
            if port["device_owner"] != constants.DEVICE_OWNER_DHCP:
                self.delete("port", port)
        for network in self.stored("network"):
            self.delete("network", network)

    def clear(self) -> None:
        self.delete_all()
        self._expect_nothing(rules.CLEANS_UP)

    def clear_every_kind(self, rule: Rule = rules.CLEANS_UP) -> None:
        """Each resource goes after those that refer to it."""
        for address in self.listed("floatingip"):
            self.delete("floatingip", address)
        for router in self.listed("router"):
            self.update("router", router, {"routes": []})
            for port in self.bench.search("port", f"device_id={router['id']}"):
                if port["device_owner"] == constants.DEVICE_OWNER_ROUTER_INTERFACE:
                    path = f"routers/{router['id']}/remove_router_interface"
                    self.send("PUT", path, {"port_id": port["id"]})
            self.delete("router", router)
        self.delete_all()
        for kind in ("security_group", "qos_policy"):
            for resource in self.listed(kind):
                if resource["id"] not in self._lasting:
                    self.delete(kind, resource)
        self._expect_nothing(rule)

    def _expect_nothing(self, rule: Rule) -> None:
        if self.has_backend and not self.is_behind and not self.stored("network"):
            self.expect_backend(rule, "The delete hooks", lambda: self._empty_backend)
            self.spy.suspects.clear()

    @contextlib.contextmanager
    def passive(self, rule: Rule) -> Iterator[None]:
        """Leave the hooks' errors to the server, and have it retry at the end of the block."""
        self.spy.is_passive = self.is_behind = True
        yield
        self.catch_up(rule)
        self.spy.is_passive = self.is_behind = False
        self.settle(wait=False)

    @contextlib.contextmanager
    def outage(self) -> Iterator[None]:
        """The author's outage. The backend is not read meanwhile."""
        with self.contract.outage():
            self.spy.is_down = True
            yield
            if self.bench.has_background:
                # Long enough for the driver's threads to run into it.
                time.sleep(0.03)
        self.spy.is_down = False

    def catch_up(self, rule: Rule = rules.MATCHES) -> None:
        """Do at once what the server would when leases and waits have run out."""
        insides, tries = self.bench.insides, 0
        deadline = time.monotonic() + (self.contract.patience or _GRACE_SECONDS)
        while insides.is_owed(self.bench.name):
            # A first call may still meet a connection that has broken.
            if tries >= _TRIES and time.monotonic() > deadline:
                name, error = self.spy.last_error
                self.report.fault(rule, name, f"failed at each retry: it {error}")
                self.has_diverged = True
                return
            time.sleep(0.01 * min(tries, 10))
            tries += 1
            self.report.progress += 1
            insides.skip_waits()
            self.spy.next_step()
            self.bench.drain()

    def settle(self, *, wait: bool = True) -> None:
        """Deliver the pending calls, and check what then holds. Threads are waited for on
        request.
        """
        self.bench.drain()
        self.spy.blocks.check_rules()
        if wait or not self.bench.has_background:
            if self.spy.blocks.are_used:
                self._expect(rules.BLOCKS, self._open_block)
            self._expect(rules.DYNAMIC, self._misplaced_segment)

    def compare(self, rule: Rule = rules.MATCHES, *, strict: bool = False) -> None:
        """Check the backend against `expected_backend`. Unless `strict`, that may be at a loss."""
        if not self.has_backend or self.has_diverged:
            return
        self.bench.asked.clear()
        try:
            expected = self.contract.expected_backend(self.bench)
        except Exception as error:
            if strict:
                raise
            self._leave_out(f"expected_backend {raised(error)}")
            return
        if self._overlooks_segments():
            self._leave_out('expected_backend does not read a network\'s "segments"')
        elif expected is not None:
            where = " or ".join(sorted(self.spy.suspects)) or "The postcommit hooks"
            if self.read_backend() == expected:
                self.report.check(rule, True)
            else:
                self.expect_backend(rule, where, lambda: self.contract.expected_backend(self.bench))
            self.spy.suspects.clear()

    def _overlooks_segments(self) -> bool:
        asked = self.bench.asked
        return "segments" not in asked and any(key.startswith("provider:") for key in asked)

    def _leave_out(self, reason: str) -> None:
        self.knows_segments &= not self._overlooks_segments()
        self.report.remark(rules.MATCHES, f"not compared for {self.report.scene}, since {reason}")

    def expect_backend(self, rule: Rule, where: str, wanted: Callable[[], object]) -> None:
        def mismatch() -> Problem:
            found, expected = self.read_backend(), wanted()
            if found == expected:
                return None
            return where, f"left the backend wrong:{difference.describe(found, expected)}"

        if self.has_diverged:
            return
        self.report.check(rule, True)
        if problem := self._expect(rule, mismatch, self.contract.patience or _BACKEND_SECONDS):
            self.has_diverged = True
            self.report.fault(rules.MATCHES, *problem)
            for other in (rules.OUTAGES, rules.RACES):
                self.report.explain(other, f"the driver breaks the rule {rule.name}")

    def _expect(
        self, rule: Rule, find: Callable[[], Problem], seconds: float | None = None
    ) -> Problem:
        if self.report.is_closed(rule):
            return None
        seconds = seconds or self.contract.patience
        deadline = time.monotonic() + (seconds or _GRACE_SECONDS)
        while (problem := find()) and self.bench.has_background and time.monotonic() < deadline:
            time.sleep(0.01)
            self.waited += 0.01
            self.report.progress += 1
            self.bench.drain()
        if problem and self.bench.has_background and not seconds:
            advice = "its threads may need longer. Set `patience` to their limit in seconds"
            self.report.leave_undecided(rule, f"{' '.join(problem)}, but {advice}")
        elif problem := problem and find():
            self.report.fault(rule, *problem)
        return problem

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
            if is_in_use and key not in self.rival.allocated:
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


def path_of(kind: str, resource: ResourceDict) -> str:
    return f"{_path(kind, resource)}/{resource['id']}"


def _path(kind: str, parent: Mapping[str, Any]) -> str:
    return FURTHER_KINDS.get(kind, f"{kind}s").format_map(parent)


def _wrapped(kind: str, attributes: Mapping[str, Any]) -> dict[str, Any]:
    return {"policy" if kind == "qos_policy" else kind: dict(attributes)}
