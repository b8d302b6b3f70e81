"""Pile up changes for a driver that is down, then bring it back.

Run it from the repository's root, as `python -m benchmarks.backlog [--database NAME] [--ports N]`.
With few ports the calls queue behind each other; with 10,000 each call is retried on its own.
"""

import argparse
import contextlib
import statistics
import tempfile
import time
from pathlib import Path

from tests.databases import Sqlite
from tests.journal.site import Site
from tests.journal.support import metric
from tests.processes import eventually

from .measuring import SERVERS

CHANGES, SAMPLE = 10_000, 500


def create_ports(server, count):
    server.subnet(network := server.network(), "10.0.0.0/16")
    ports, body = [], {"network_id": network["id"], "name": "port"}
    while len(ports) < count:
        ports += server.call("POST", "ports", {"ports": [body] * min(500, count - len(ports))})
    return ports


def time_updates(server, ports, count, label):
    """Each one's milliseconds."""
    times = []
    for number in range(count):
        started = time.perf_counter()
        server.update("port", ports[number % len(ports)], description=f"{label} {number}")
        times.append(1000 * (time.perf_counter() - started))
    return times


def run(site, port_count):
    server = site.server().start()
    ports = create_ports(server, port_count)
    healthy = statistics.median(time_updates(server, ports, SAMPLE, "healthy"))
    site.order("a.before.port", "fail")
    times = time_updates(server, ports, CHANGES, "outage")
    first, last = statistics.median(times[:SAMPLE]), statistics.median(times[-SAMPLE:])
    down, up = (metric(server, "ml2_journal_backlog", driver=name) for name in "ab")
    print(f"Median update with both drivers up: {healthy:.2f} ms")
    print(
        f"With one down: {first:.2f} ms at first, {last:.2f} ms at last ({last / first - 1:+.0%})"
    )
    print(f"Owed to the driver that is down: {down:.0f}; to the other: {up:.0f}")
    site.lift("a.before.port")
    retry = server.ml2("journal", "retry", "--driver", "a")
    assert retry.returncode == 0, retry.stderr
    started = time.perf_counter()
    eventually(lambda: time.sleep(0.5) or metric(server, "ml2_journal_backlog") == 0, 900)
    print(f"Caught up {time.perf_counter() - started:.1f} s after `ml2 journal retry`")
    heard, other = ([call[1] for call in site.calls(name)] for name in "ab")
    # The sort is stable, so each resource's calls stay in the order in which they came.
    assert sorted(heard, key=lambda each: each["id"]) == sorted(other, key=lambda each: each["id"])
    assert site.in_step(server)
    print("It heard every change once, and in order.")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--database", choices=["sqlite", *SERVERS], default="sqlite")
    parser.add_argument("--ports", type=int, default=1000)
    args = parser.parse_args()
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        database = Sqlite(folder)
        if args.database in SERVERS:
            database = stack.enter_context(SERVERS[args.database](durable=True))
        run(stack.enter_context(Site(folder, database.url)), args.ports)


if __name__ == "__main__":
    main()
