"""Rounds of random operations, each with another kind of trouble."""

import contextlib
import random
from collections import defaultdict
from collections.abc import Iterator, Sequence

from ml2core.api import ResourceDict

from .. import rules
from . import changes
from .bench import FURTHER_KINDS
from .neighbours import FOREIGN
from .spy import Crash, Trouble
from .stage import HOST, Case, Stage

_ROUNDS: tuple[Trouble, ...] = (None, "outage", "crash after", "outage", "crash before")
_STEPS = 14
_NOT_UPDATED_HERE = ("port", "security_group_rule")


def play(stage: Stage, cases: Sequence[Case]) -> None:
    player, seed = _Player(stage, cases), stage.contract.seed
    for number, trouble in enumerate(_ROUNDS, 1):
        stage.report.scene = f"round {number} of seed {seed}, with {trouble or 'repeats only'}"
        stage.is_behind = True
        player.operate(_STEPS // 2)
        stage.spy.trouble = trouble
        try:
            player.operate(_STEPS // 2)
        except Crash:
            stage.restart()
        stage.spy.trouble, stage.is_behind = None, False
        _recover(stage)
        stage.compare()
    stage.report.scene = f"a round of seed {seed} that the driver is told of only afterwards"
    with _backlog(stage):
        player.operate(_STEPS, updates_only=True)
    _recover(stage)
    stage.compare()
    if stage.has_outage:
        stage.report.scene = f"a round of seed {seed}, while the backend was down"
        with stage.passive(rules.OUTAGES), stage.outage():
            player.operate(_STEPS)
        _recover(stage)
        stage.compare(rules.OUTAGES)
    stage.report.scene = f"the deletes after the random operations of seed {seed}"
    stage.clear_every_kind(rules.MATCHES)


@contextlib.contextmanager
def _backlog(stage: Stage) -> Iterator[None]:
    stage.is_behind, stage.spy.trouble = True, "outage"
    yield
    stage.is_behind, stage.spy.trouble = False, None


def _recover(stage: Stage) -> None:
    stage.spy.rule = rules.LATE
    stage.catch_up()
    stage.spy.rule = rules.BEARS_ALL
    stage.bench.insides.bind_again()
    stage.bench.drain()
    stage.spy.suspects.clear()


class _Player:
    """It chooses among what it has made, in the order of creation, so a seed repeats its run.

    Some of its requests are refused, as some of a client's are.
    """

    def __init__(self, stage: Stage, cases: Sequence[Case]) -> None:
        self._stage, self._cases = stage, cases
        self._dice = random.Random(stage.contract.seed)
        self._made: dict[str, list[ResourceDict]] = defaultdict(list)
        self._case_of: dict[str, Case] = {}
        stage.report.scene = "the start of the random operations"
        self._outside = stage.create("network", {**cases[0].network, "router:external": True})
        if self._outside:
            stage.subnet(self._outside, changes.OUTSIDE)
        for kind in ("security_group", "qos_policy"):
            self._create(kind, {})
        self._new_network()
        self._new_router()
        for _ in range(3):
            self._new_port()

    def operate(self, steps: int, *, updates_only: bool = False) -> None:
        weights = {self._move_port: 5, self._update_port: 4, self._update_other: 2}
        if not updates_only:
            weights |= {self._new_port: 5, self._delete_port: 3, self._new_network: 1}
            weights |= {self._new_other: 3, self._delete_other: 2}
        for operation in self._dice.choices(list(weights), list(weights.values()), k=steps):
            operation()
            self._stage.bench.drain()

    def _pick(self, kind: str) -> ResourceDict | None:
        return self._dice.choice(self._made[kind]) if self._made[kind] else None

    def _ids(self, kind: str) -> list[str]:
        return [resource["id"] for resource in self._made[kind]]

    def _keep(self, kind: str, resource: ResourceDict | None) -> ResourceDict | None:
        if resource:
            self._made[kind].append(resource)
        return resource

    def _create(self, kind: str, attributes: ResourceDict) -> ResourceDict | None:
        return self._keep(kind, self._stage.create(kind, attributes))

    def _update(self, kind: str, resource: ResourceDict, every: list[changes.Series]) -> None:
        if series := self._dice.choice(every):
            self._stage.update(kind, resource, self._dice.choice(series))

    def _delete(self, kind: str) -> None:
        resource = self._pick(kind)
        if resource and self._stage.delete(kind, resource) is not None:
            self._made[kind].remove(resource)

    def _new_network(self) -> None:
        case = self._cases[len(self._case_of) % len(self._cases)]
        if network := self._create("network", dict(case.network)):
            self._case_of[network["id"]] = case
            self._keep("subnet", self._stage.subnet(network, changes.INSIDE))
            self._stage.subnet(network, changes.INSIDE_V6)

    def _new_port(self) -> None:
        if network := self._pick("network"):
            more = self._dice.choice([{}, {}, {}, {"description": FOREIGN}])
            port = self._stage.port(network, self._case_of[network["id"]], **more)
            self._keep("port", port)

    def _move_port(self) -> None:
        host = self._dice.choice([*self._stage.hosts, ""])
        self._stage.update("port", self._pick("port"), {HOST: host})

    def _update_port(self) -> None:
        if port := self._pick("port"):
            every = changes.of_port(port, self._ids("security_group"), self._ids("qos_policy"))
            every += changes.of_binding(self._stage, port)
            self._update("port", port, every + changes.of_extensions(self._stage, "port"))

    def _delete_port(self) -> None:
        self._delete("port")

    def _new_router(self) -> None:
        gateway = self._outside and {"network_id": self._outside["id"]}
        router = self._create("router", {"external_gateway_info": gateway})
        self._change_interface(router, "add")

    def _change_interface(self, router: ResourceDict | None, verb: str) -> None:
        if router and (subnet := self._pick("subnet")):
            path = f"routers/{router['id']}/{verb}_router_interface"
            self._stage.send("PUT", path, {"subnet_id": subnet["id"]})

    def _new_other(self) -> None:
        kind, dice = self._dice.choice(list(FURTHER_KINDS)), self._dice
        group, policy, port = map(self._pick, ("security_group", "qos_policy", "port"))
        if kind == "router":
            self._new_router()
        elif kind == "floatingip" and self._outside:
            on = {"floating_network_id": self._outside["id"], "port_id": port and port["id"]}
            self._create(kind, on)
        elif kind == "security_group_rule" and group:
            self._create(
                kind, {"security_group_id": group["id"], **dice.choice(changes.GROUP_RULES)}
            )
        elif kind in changes.QOS_RULES and policy:
            self._create(kind, {"qos_policy_id": policy["id"], **changes.QOS_RULES[kind][0]})
        elif kind in ("security_group", "qos_policy"):
            self._create(kind, {})

    def _update_other(self) -> None:
        kinds = [k for k, made in self._made.items() if made and k not in _NOT_UPDATED_HERE]
        if not kinds:
            return
        resource = self._dice.choice(self._made[kind := self._dice.choice(kinds)])
        policies = self._ids("qos_policy")
        moves: changes.Series = [{"port_id": port} for port in (*self._ids("port"), None)]
        every = {
            "subnet": changes.of_subnet(),
            "security_group": changes.of_group(),
            "qos_policy": changes.of_policy(),
            "router": changes.of_router(self._outside["id"] if self._outside else "", policies),
            "floatingip": [moves, *changes.of_floating_ip(policies)],
            **{name: [series] for name, (_, series) in changes.QOS_RULES.items()},
        }
        if kind == "network":
            every[kind] = changes.of_network(resource, policies)
        self._update(kind, resource, every[kind])

    def _delete_other(self) -> None:
        kinds = [kind for kind, made in self._made.items() if made and kind != "port"]
        kind = self._dice.choice(kinds or ["port"])
        if kind == "router":
            self._change_interface(self._pick(kind), "remove")
        self._delete(kind)
