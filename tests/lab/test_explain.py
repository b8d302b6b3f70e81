"""The verdicts of `ml2 explain` against real packets, in random clouds.

EXPLAIN_SEEDS is how many clouds to build, or a range such as 7:8. `tox -e explain` builds several.
"""

import contextlib
import itertools
import os
import random
import subprocess
import sysconfig
import time
from collections import Counter, defaultdict
from dataclasses import replace

import pytest

from ml2core.api import BadRequest
from ml2core.explain import Question, answer
from ml2core.inventory import Inventory
from ml2core.journal.backlog import Backlog
from tests.processes import eventually

from .explained.trial import Case, Trial

pytestmark = pytest.mark.packets

SEEDS = range(*map(int, os.environ.get("EXPLAIN_SEEDS", "1").split(":")))
CASES, CURES = 240, int(os.environ.get("EXPLAIN_CURES", "3"))
STOPS = {"port", "binding", "port security", "security group", "route", "router", "nat"}


@pytest.fixture(scope="module")
def tried():
    """The kinds of command that have been run."""
    return Counter()


def ask(server, cases):
    """Those that make sense: an end may lack the IP version, or both may be outside."""
    inventory = Inventory(server.plugin)
    for case in cases:
        with contextlib.suppress(BadRequest):
            case.answer = answer(inventory, case.question)
            yield case


def wait_until_settled(cloud, server):
    def rules_are_loaded():
        return all(each["_loaded"] for each in Inventory(server.plugin).find("firewall_group"))

    if has_firewall(server):
        eventually(rules_are_loaded, 60)
    eventually(lambda: not Backlog(server.database).drivers(), 60)
    cloud.settle()


def has_firewall(server):
    inventory = Inventory(server.plugin)
    driver = inventory.drivers.get(inventory.routing_driver)
    return "firewall_group" in server.engine.kinds and (not driver or driver.dataplane.has_firewall)


def fair_sample(cases):
    """Up to half arrive, and the rest are taken in turn from each kind of obstacle."""
    by_outcome = defaultdict(list)
    for case in cases:
        by_outcome[case.outcome].append(case)
    arriving, unknown = by_outcome.pop("arrives")[: CASES // 2], by_outcome.pop("unknown", [])
    print(len(unknown), "of", len(cases), "verdicts are null")
    assert len(unknown) < len(cases) / 10, "\n".join(unknown[0].answer.lines)
    # One obstacle alone tests more: with two, a wrong verdict on either would go unnoticed.
    for stopped in by_outcome.values():
        stopped.sort(key=lambda case: sum(hop["passes"] is False for hop in case.answer.hops))
    in_turn = filter(None, itertools.chain(*itertools.zip_longest(*by_outcome.values())))
    return [*arriving, *itertools.islice(in_turn, CASES // 2)]


def compare(trial, cases):
    wrong = disagreements(trial, cases)
    if trial.restart_crashed_switches():
        wrong = disagreements(trial, cases)
        assert not trial.restart_crashed_switches(), "Open vSwitch has crashed twice"
    told = ["\n".join([str(case.question), *case.answer.lines]) for case in wrong]
    assert not wrong, f"{len(wrong)} verdicts are wrong:\n\n" + "\n\n".join(told)


def disagreements(trial, cases):
    """Hosts apply changes a little later, and lose first packets, so there are several tries."""

    def until_all_are(wanted, some):
        deadline = time.monotonic() + 20
        while some and time.monotonic() < deadline:
            some = [c for c, real in zip(some, trial.probe(some), strict=True) if real != wanted]
        return some

    stopped = [case for case in cases if case.answer.arrives is False]
    wrong = until_all_are(True, [case for case in cases if case.answer.arrives])
    until_all_are(False, stopped)
    # Now the paths are warm, and a single answer in three tries is a disagreement.
    tries = zip(*(trial.probe(stopped) for _ in range(3)), strict=True) if stopped else ()
    return wrong + [case for case, real in zip(stopped, tries, strict=True) if any(real)]


def kinds_of(case):
    """Such as "openstack router add route"."""
    words = (command.split() for command in case.answer.commands)
    return {" ".join(itertools.takewhile(str.isalpha, each)) for each in words}


def paste(lab, commands):
    environment = {"OS_AUTH_TYPE": "none", "OS_ENDPOINT": lab.url, "no_proxy": "127.0.0.1"}
    environment["PATH"] = os.pathsep.join([sysconfig.get_path("scripts"), os.defpath])
    script = "\n".join(commands)
    done = subprocess.run(["sh", "-ec", script], env=environment, capture_output=True, text=True)
    assert done.returncode == 0, f"{script}\n{done.stderr}"


def open_a_path(trial, server, cases, tried):
    """Run the commands for the case whose kinds of command have been tried least."""
    # A VM would have to renew its lease for a host route.
    curable = [
        case
        for case in ask(server, cases)
        if case.answer.commands_suffice and "openstack subnet set" not in kinds_of(case)
    ]
    case = min(curable, key=lambda c: (min(tried[k] for k in kinds_of(c)), len(c.answer.commands)))
    tried.update(kinds_of(case))
    before = "\n".join(case.answer.lines)
    paste(trial.cloud.lab, case.answer.commands)
    if "openstack floating ip create" in kinds_of(case):
        case.receiver = case.answer.packet["destination"]["port_id"]
        case.question = replace(case.question, target=case.receiver)
    wait_until_settled(trial.cloud, server)
    try:
        eventually(lambda: next(ask(server, [case])).answer.arrives, 20)
    except AssertionError:
        pytest.fail("\n".join([before, "After those commands:", *case.answer.lines]))
    compare(trial, [case])


def ping_within(trial, server, host):
    """One that arrives. With OVN, any other host on its path would apply a change to its ports."""
    there = {each["id"] for each in trial.cloud.api.find("ports", **{"binding:host_id": host})}
    pairs = itertools.permutations([p["id"] for p in trial.built.vms if p["id"] in there], 2)
    for case in ask(server, [Case(Question(*pair), *pair) for pair in pairs]):
        kinds = [hop["kind"] for hop in case.answer.hops]
        if case.answer.arrives and "nat" not in kinds and kinds.count("router") < 2:
            return case
    return None


def compare_with_dead_agents(trial, server, cases):
    """What they have wired keeps working. After a change the verdict is unknown, and rightly so."""
    cloud = trial.cloud
    host = next((h for h in ("ovs2", "lb2", "lb1") if ping_within(trial, server, h)), None)
    assert host, "No two VMs of one host can ping each other; take another seed"
    daemons = [(host, cloud.wirer), *([] if cloud.lab.has_ovn else [("ovs1", "l3")])]

    def dead():
        return [each for each in cloud.api.find("agents") if not each["alive"]]

    cloud.cleanup.callback(eventually, lambda: not dead())
    # A change that is newer than an agent's last heartbeat would count as missed.
    now = time.strftime("%Y-%m-%d %H:%M:%S", time.gmtime())
    eventually(lambda: all(a["heartbeat_timestamp"] >= now for a in cloud.api.find("agents")))
    with contextlib.ExitStack() as stack:
        for daemon in daemons:
            stack.enter_context(cloud.killed(*daemon))
        eventually(lambda: len(dead()) >= len(daemons), 60)
        relying = [c for c in ask(server, cases) if "is dead" in str(c.answer.notes)]
        compare(trial, relying)
        print(len(relying), "cases with dead agents:", dict(Counter(c.outcome for c in relying)))
        case = ping_within(trial, server, host)
        assert case, f"the verdicts on {host} changed when its agent died"
        cloud.update("ports", case.sender, admin_state_up=False)
        assert next(ask(server, [case])).answer.arrives is None
        eventually(lambda: trial.probe([case]) == [True])


@pytest.mark.parametrize("seed", SEEDS)
def test_verdicts_agree_with_packets_and_commands_open_the_path(cloud, server, tried, seed):
    trial = Trial(cloud, random.Random(seed), has_firewall=has_firewall(server))
    wait_until_settled(cloud, server)
    cases = fair_sample(list(ask(server, [trial.case() for _ in range(3 * CASES)])))
    outcomes = Counter(case.outcome for case in cases)
    print(len(cases), "cases:", dict(outcomes))
    assert outcomes["arrives"] >= CASES / 4 and outcomes.keys() >= STOPS
    compare(trial, cases)
    for _ in range(CURES):
        open_a_path(trial, server, cases[CASES // 2 :], tried)
    print("Commands run so far:", dict(tried))
    if seed == SEEDS[0]:
        compare_with_dead_agents(trial, server, cases)
