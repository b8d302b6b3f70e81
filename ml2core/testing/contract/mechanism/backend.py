"""Scenes for a driver whose backend the kit can read."""

import random
from collections.abc import Sequence

from .. import rules
from .neighbours import NO_FALLBACK
from .spy import Crash, Trouble
from .stage import HOST, Case, Stage

_ROUNDS: tuple[Trouble, ...] = (None, "outage", "crash after", "outage", "crash before")
_STEPS = 12


def leftovers(stage: Stage, case: Case) -> None:
    with stage.network(case, "with a port that is moved and unbound") as network:
        if not network:
            return
        port = stage.port(network, case, **{HOST: ""})
        # With threads at work there is no telling when a state is final.
        unbound = None if stage.bench.has_background else stage.read_backend()
        for host in (*stage.hosts, ""):
            stage.update("port", port, {HOST: host})
            _compare(stage)
        if unbound is not None:
            stage.expect_backend(rules.CLEANS_UP, "update_port_postcommit", lambda: unbound)
        stage.delete("port", port)
        without, stage.spy.drops_bindings = stage.read_backend(), True
        stage.report.scene = f"{case.title}, with a binding that is dropped"
        stage.delete("port", stage.port(network, case, description=NO_FALLBACK))
        stage.spy.drops_bindings = False
        if unbound is not None:
            stage.expect_backend(rules.CLEANS_UP, "bind_port", lambda: without)


def random_operations(stage: Stage, cases: Sequence[Case]) -> None:
    dice, seed = random.Random(stage.contract.seed), stage.contract.seed
    networks: dict[str, Case] = {}
    empty = stage.read_backend()
    for number, trouble in enumerate(_ROUNDS, 1):
        stage.report.scene = f"round {number} of seed {seed}, with {trouble or 'repeats only'}"
        stage.is_behind = True
        try:
            for step in range(_STEPS):
                stage.spy.trouble = trouble if step >= _STEPS // 2 else None
                _operate(stage, dice, cases, networks)
                stage.bench.drain()
        except Crash:
            stage.spy.trouble = None
            stage.restart()
        stage.spy.trouble, stage.is_behind = None, False
        _recover(stage)
        _compare(stage)
    stage.report.scene = f"the deletes after the random operations of seed {seed}"
    stage.delete_all()
    if not stage.stored("network"):
        stage.expect_backend(rules.MATCHES, "The postcommit hooks", lambda: empty)


def _operate(
    stage: Stage, dice: random.Random, cases: Sequence[Case], made: dict[str, Case]
) -> None:
    # Ids are random, so the order of creation stands in for them, and a seed repeats its run.
    present = {network["id"]: network for network in stage.stored("network")}
    networks = [present[each] for each in made if each in present]
    ports = sorted(stage.stored("port"), key=lambda port: port["name"])
    roll = dice.random()
    if not networks or roll < 0.1:
        case = dice.choice(cases)
        if network := stage.create("network", case.network):
            made[network["id"]] = case
            stage.subnet(network, "192.0.2.0/24")
    elif not ports or roll < 0.45:
        network = dice.choice(networks)
        stage.port(network, made[network["id"]], name=f"port-{dice.getrandbits(32)}")
    elif roll < 0.75:
        stage.update("port", dice.choice(ports), {HOST: dice.choice([*stage.hosts, ""])})
    elif roll < 0.9:
        stage.delete("port", dice.choice(ports))
    elif roll < 0.95:
        stage.update("network", dice.choice(networks), {"name": f"network-{dice.getrandbits(32)}"})
    else:
        stage.delete("network", dice.choice(networks))


def _recover(stage: Stage) -> None:
    """Do at once what the server would when leases and waits have run out."""
    stage.bench.insides.skip_waits()
    stage.spy.next_step()
    stage.bench.drain()
    stage.bench.insides.bind_again()
    stage.bench.drain()


def _compare(stage: Stage) -> None:
    def expected() -> object:
        return stage.contract.expected_backend(stage.bench)

    if expected() is not None:
        stage.expect_backend(rules.MATCHES, "The postcommit hooks", expected)
