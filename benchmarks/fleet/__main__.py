"""A cloud of 10 hosts against one of 1,000: a new port, idling, and a restart of the broker.

    python -m benchmarks.fleet [--hosts 1000] [--data FOLDER [--fill-only]]

Each cloud has its own server, MariaDB and RabbitMQ, and 100 ports for each host. The hosts run the
real L2 agent, with a datapath that does nothing. A thousand need about 6 GB of memory.
"""

import argparse
import collections
import contextlib
import os
import statistics
import tempfile
import time
from pathlib import Path

from ml2core.api.datapath import tap_name
from tests.processes import eventually

from ..measuring import cpu_seconds
from . import data
from .cloud import Fleet, filled_database

CHECKS = ("check_feeds", "compare_feeds")
#: What a host does whether or not a port comes.
PERIODIC = ("report_state", *CHECKS)
PEERS = data.HOSTS_A_NETWORK - 1
# For messages that come after the last that is waited for.
QUIET_SECONDS = 0.3


def show(label, *figures):
    print(f"{label:52}", *(f"{each:10,.1f}" for each in figures), flush=True)


def hosts_with(events, *kinds):
    return {each.host for each in events if each.kind in kinds}


def start(fleet):
    """Returns once every host has all that it needs."""
    started = time.monotonic()
    fleet.start_hosts()
    seconds = time.monotonic() - started
    eventually(fleet.is_complete, 120)
    print(f"{fleet.hosts} hosts started, four at a time, in {seconds:.0f} s", flush=True)


def new_port(fleet, turn):
    """Create a port, plug it, wait until its peers know of it, and delete it again."""
    api, number = fleet.api, turn * 37 % fleet.hosts
    [network] = api.search("network", f"name={number}")
    involved = data.hosts_of(number, fleet.hosts)
    host = involved[turn % len(involved)]
    fleet.tell("events")

    started = time.monotonic()
    port = api.port(network, host=host, project_id=network["project_id"])
    fleet.tell("plug", host, tap_name(port["id"]), network["id"], port["mac_address"])
    while api.show("port", port)["status"] != "ACTIVE":
        assert time.monotonic() - started < 120, "the port did not become ACTIVE"
        time.sleep(0.005)
    active = time.monotonic() - started
    events = fleet.events_until(lambda events: len(hosts_with(events, "reached")) == PEERS)
    time.sleep(QUIET_SECONDS)
    events += fleet.tell("events")

    fleet.tell("unplug", host, tap_name(port["id"]))
    api.delete("port", port)
    fleet.events_until(lambda events: hosts_with(events, "update") >= set(involved))
    time.sleep(QUIET_SECONDS)
    reached = max(each.at for each in events if each.kind == "reached") - started
    messages = [each for each in events if each.kind not in (*PERIODIC, "reached")]
    return {
        "ms from create to ACTIVE": active * 1000,
        "ms until the last peer has its address": reached * 1000,
        "deliveries to hosts": len(messages),
        "  of them, answers to calls": sum(each.kind != "update" for each in messages),
        "  of them, to hosts without its network": sum(e.host not in involved for e in messages),
        "bytes that they carry": sum(each.size for each in messages),
    }


def compare_ports(fleets, turns):
    """The clouds take turns, so that a change in the machine's load falls on both."""
    results = {fleet: [] for fleet in fleets}
    for turn in range(turns + 1):
        for fleet in fleets[:: -1 if turn % 2 else 1]:
            results[fleet].append(new_port(fleet, turn))
    for label in results[fleets[0]][0]:
        # The first turn pays for imports.
        columns = [[each[label] for each in results[fleet][1:]] for fleet in fleets]
        if label.startswith("ms"):
            show(f"{label}, median", *map(statistics.median, columns))
            show("  90th percentile", *(statistics.quantiles(each, n=10)[-1] for each in columns))
        else:
            show(f"{label}, mean" if label[0] != " " else label, *map(statistics.mean, columns))


def idle(fleets, seconds):
    before = [(f.tell("events"), f.usage(), f.statements())[1:] for f in fleets]
    time.sleep(seconds)
    columns = []
    for fleet, (used, statements) in zip(fleets, before, strict=True):
        events, column = fleet.tell("events"), {}
        column["calls a second"] = len(events) / seconds
        column["bytes a second to hosts"] = sum(each.size for each in events) / seconds
        column["statements a second, with commits"] = (fleet.statements() - statements) / seconds
        for part, (cpu, megabytes) in fleet.usage().items():
            column[f"{part}, % of a core"] = 100 * (cpu - used[part][0]) / seconds
            column[f"{part}, MB"] = megabytes
        columns.append(column)
        print(f"{fleet.hosts} idle hosts:", dict(collections.Counter(e.kind for e in events)))
    for label in columns[0]:
        show(f"idle: {label}", *(column[label] for column in columns))


def restart_broker(fleet):
    """A host has caught up once the server has answered a check that followed its return."""

    def caught_up(events):
        back, times = set(), {}
        for each in sorted(events):
            if each.kind == "reconnected":
                back.add(each.host)
            elif each.kind in CHECKS and each.host in back:
                times.setdefault(each.host, each.at - returned)
        return sorted(times.values())

    fleet.tell("refuse_calls", True)
    fleet.broker.stop()
    stopped, cpu = time.monotonic(), cpu_seconds(fleet.server)
    fleet.broker.start()
    returned = time.monotonic()
    fleet.tell("refuse_calls", False)
    events = fleet.events_until(lambda events: len(caught_up(events)) == fleet.hosts)
    events, times = [each for each in events if each.at > returned], caught_up(events)
    calls = [each for each in events if each.kind not in ("reconnected", "failed", "update")]
    print(f"the broker of {fleet.hosts} hosts is killed, and is back in {returned - stopped:.1f} s")
    show("  s until the first host has caught up", times[0])
    show("  s until half have", statistics.median(times))
    show("  s until all have", times[-1])
    show("  most that catch up in one second", max(collections.Counter(map(int, times)).values()))
    show("  most calls in one second", max(collections.Counter(int(e.at) for e in calls).values()))
    show("  the server's seconds of CPU meanwhile", cpu_seconds(fleet.server) - cpu)
    print("  meanwhile:", dict(collections.Counter(each.kind for each in events)))
    assert fleet.is_complete()
    show("  ms from create to ACTIVE afterwards", new_port(fleet, 0)["ms from create to ACTIVE"])


def main(arguments=None):
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("--hosts", type=int, default=1000, help="in the larger cloud; above 10")
    add("--ports", type=int, default=30, help="how many new ones to time in each cloud")
    add("--idle-seconds", type=float, default=60)
    add("--data", type=Path, help="keep the filled databases here, or use those that are")
    add("--fill-only", action="store_true", help="stop once --data has them")
    args = parser.parse_args(arguments)
    if args.hosts <= data.HOSTS_A_NETWORK or args.ports < 2:
        parser.error("it takes more than 10 hosts, and at least 2 ports")
    sizes = (data.HOSTS_A_NETWORK, args.hosts)
    with contextlib.ExitStack() as cleanup:
        folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory()))
        if args.fill_only:
            for size in sizes:
                filled_database(folder, cleanup, size, args.data)
            return
        fleets = [Fleet(folder / str(size), cleanup, size, args.data) for size in sizes]
        small, large = fleets
        small.start_hosts()
        alone = [
            new_port(small, turn)["ms from create to ACTIVE"] for turn in range(args.ports + 1)
        ]
        start(large)
        eventually(small.is_complete)
        print(f"{'hosts':52}", *(f"{size:10,}" for size in sizes))
        show("ms to ACTIVE before the larger started, median", statistics.median(alone[1:]))
        compare_ports(fleets, args.ports)
        idle(fleets, args.idle_seconds)
        restart_broker(large)
        print(f"load average over five minutes: {os.getloadavg()[1]:.1f}")


if __name__ == "__main__":
    main()
