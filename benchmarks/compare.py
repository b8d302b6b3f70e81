"""Time ml2core and Neutron side by side.

    python -m benchmarks.compare --neutron URL --neutron-transport URL --database URL

ml2core is started here, with a private RabbitMQ. Give it an empty database on Neutron's database
server, and as many workers as Neutron has. If Neutron asks for a token, put an admin's in OS_TOKEN.
Without --neutron, only ml2core is timed.
"""

import argparse
import contextlib
import http.client
import json
import os
import shlex
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

import sqlalchemy as sa

from tests.databases import MariaDB
from tests.journal.support import metric
from tests.processes import ServerProcess, eventually
from tests.rabbitmq import Broker

from .contender import Contender, live_agent
from .measuring import TimingClient, median_ms, worker_megabytes

LIKE_NEUTRON = """
service_plugins = router
[ml2]
mechanism_drivers = openvswitch,l2population
extension_drivers = port_security
"""


class Program:
    """A server that is started here, so that its start and its memory can be measured."""

    def __init__(self, command, url, token=None):
        self._command, self._api = command, TimingClient(url, token)
        self.process = None

    def restart(self):
        """Returns the seconds until it has listed the networks."""
        self.stop()
        started = time.monotonic()
        self.process = subprocess.Popen(
            self._command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
        )
        while not self._answers():
            time.sleep(0.01)
        return time.monotonic() - started

    def stop(self):
        if self.process:
            self.process.terminate()
            self.process.wait()

    def _answers(self):
        assert self.process.poll() is None, f"this has ended: {shlex.join(self._command)}"
        with contextlib.suppress(OSError, http.client.HTTPException):
            self._api.call("GET", "networks?limit=1")
            return True
        self._api.close()
        return False


def show(label, figures, *, more_is_better=False):
    ours, *theirs = figures
    ratios = [ours / each if more_is_better else each / ours for each in theirs]
    print(f"{label:34}", *(f"{each:9.2f}" for each in figures), *(f"{r:6.1f}x" for r in ratios))


def latencies(contenders):
    """They take turns, so that a change in the machine's load falls on both."""
    for each in contenders:
        each.single()
        each.times.clear()
    for step, rounds in ((Contender.single, 30), (Contender.bulk, 10), (Contender.listing, 7)):
        for number in range(rounds):
            for each in contenders[:: -1 if number % 2 else 1]:
                step(each)
    labels = contenders[0].times
    return {
        label: [statistics.median(each.times[label]) for each in contenders] for label in labels
    }


def throughput(contenders, ours):
    """They take turns here too. ml2core's time runs until its last push has been sent."""

    def settle():
        eventually(lambda: metric(ours, "ml2_journal_backlog") == 0, 300)

    for label, shared in (("a network each", False), ("one network", True)):
        rates = [[] for _ in contenders]
        for _ in range(5):
            rates[0].append(contenders[0].ports_a_second(shared, settle))
            for each in contenders[1:]:
                rates[1].append(each.ports_a_second(shared))
        show(f"ports a second, {label}", list(map(statistics.median, rates)), more_is_better=True)


def floor(database, api):
    """What no server could undercut: a request that does nothing, and one durable row."""
    show("the root document, ms", [median_ms(lambda: api.request("GET", "/"), 200)])
    engine = sa.create_engine(database)
    with contextlib.closing(engine.raw_connection()) as connection:
        cursor = connection.cursor()
        cursor.execute("CREATE TABLE bare (document TEXT)")

        def insert():
            cursor.execute(f"INSERT INTO bare VALUES ('{'x' * 1000}')")
            connection.commit()

        show("a bare insert and commit, ms", [median_ms(insert, 200)])
        cursor.execute("DROP TABLE bare")
        connection.commit()
    engine.dispose()


def parse(arguments):
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("--neutron", metavar="URL")
    add("--neutron-transport", metavar="URL", help="its transport_url, for an agent to bind to")
    add("--neutron-command", metavar="TEXT", help="start its API so, to time that and weigh it")
    add("--database", metavar="URL", help="by default a private MariaDB")
    add("--workers", type=int, default=1, help="above 1, measure throughput instead of latency")
    add("--keep", action="store_true", help="leave on Neutron what was made; deleting is slow")
    add("--json", type=Path, help="also write the medians here, for benchmarks.plot")
    args = parser.parse_args(arguments)
    if not args.neutron and (args.neutron_transport or args.neutron_command):
        parser.error("give Neutron's address too, as --neutron URL")
    return args


def main(arguments=None):
    args, token = parse(arguments), os.environ.get("OS_TOKEN")
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        (broker := stack.enter_context(contextlib.closing(Broker(folder)))).start()
        database = args.database or stack.enter_context(MariaDB(durable=True)).url
        ini = f"api_workers = {args.workers}\ntransport_url = {broker.url}\n{LIKE_NEUTRON}"
        ours = ServerProcess(folder, f"{ini}[database]\nconnection = {database}")
        ours.ml2("db", "upgrade").check_returncode()
        programs = [Program([ours.command, "serve", f"--config-file={ours.ini}"], ours.url)]
        if args.neutron_command:
            programs.append(Program(shlex.split(args.neutron_command), args.neutron, token))
        for program in programs:
            stack.callback(program.stop)

        print(f"{'':34} {'ml2core':>9}" + f" {'Neutron':>9}   ratio" * bool(args.neutron))
        starts = zip(*([each.restart() for each in programs] for _ in range(7)), strict=True)
        show("start to first answer, s", list(map(statistics.median, starts)))
        for transport_url in filter(None, (broker.url, args.neutron_transport)):
            stack.enter_context(live_agent(folder, transport_url))
        contenders = [Contender(ours.url)]
        if args.neutron:
            contenders.append(theirs := Contender(args.neutron, token))
            if not args.keep:
                stack.callback(theirs.clean_up)

        if args.workers > 1:
            throughput(contenders, ours)
        else:
            rows = latencies(contenders)
            for label, medians in rows.items():
                show(f"{label}, ms", medians)
            print("the bound ports' vif types:", *(sorted(each.vif_types) for each in contenders))
            floor(database, contenders[0].api)
            if args.json:
                args.json.write_text(json.dumps(rows))
        show("a worker's memory, MB", [worker_megabytes(each) for each in programs])


if __name__ == "__main__":
    main()
