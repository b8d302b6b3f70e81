"""Time the OVN driver beside Neutron's own. ML2_PEERS names the folder that has `neutron-peer`.

    python -m benchmarks.ovn create [--ports 100]
    python -m benchmarks.ovn resync [--ports 10000] [--patience 150]

The two share a MariaDB, and each has OVN databases of its own. ovn-northd does not run.
"""

import argparse
import contextlib
import os
import signal
import statistics
import subprocess
import tempfile
import time
import uuid
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import sqlalchemy as sa

from ml2core.api import chunks
from tests.ovn.central import Central
from tests.processes import ML2, ServerProcess
from tests.takeover.peer import Peer

from .measuring import TimingClient

_OWNER = {"project_id": "b" * 32}
_PER_NETWORK = 500
_PORTS = "Logical_Switch_Port"
#: The tables in which a new port has a row, each with the column that names it.
_OF_A_PORT = {
    "ports": "id",
    "ovn_revision_numbers": "resource_uuid",
    **dict.fromkeys(("ipallocations", "ml2_port_bindings", "portsecuritybindings"), "port_id"),
    **dict.fromkeys(("securitygroupportbindings", "portdnses"), "port_id"),
}


@dataclass
class Side:
    name: str
    ovn: Central
    database_pid: int

    def cpu_seconds(self, *pids):
        """Of these processes and their children, with MariaDB and the northbound database."""
        children = [
            c for p in pids for c in Path(f"/proc/{p}/task/{p}/children").read_text().split()
        ]
        every = (*pids, *children, self.database_pid, self.ovn.nb.process.pid)
        stats = (Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split() for pid in every)
        return sum(int(each[11]) + int(each[12]) for each in stats) / os.sysconf("SC_CLK_TCK")

    def wait_for_row(self, port):
        named = {"table": _PORTS, "where": [["name", "==", port["id"]]], "columns": ["name"]}
        self.ovn.nb.transact({"op": "wait", **named, "until": "!=", "rows": [], "timeout": 60_000})


def one_by_one(side, api, network, count):
    """Each create waits for the last one's row, so no two share a transaction of OVN's."""
    for _ in range(count):
        port, answered = api.port(network, _OWNER), time.perf_counter()
        side.wait_for_row(port)
        yield "median to the answer", api.seconds
        yield "median to the row in OVN", api.seconds + time.perf_counter() - answered


def in_a_row(side, api, network, count):
    started = time.perf_counter()
    for port in [api.port(network, _OWNER) for _ in range(count)]:
        side.wait_for_row(port)
    yield "for each, to the last row", (time.perf_counter() - started) / count


def create(args, peer, server, sides):
    with server:
        turns = []
        servers = (server.url, server.process.pid), (peer.url, peer.pid("api"))
        for side, (url, pid) in zip(sides, servers, strict=True):
            api = TimingClient(url)
            api.subnet(network := api.network(_OWNER), "10.0.0.0/16", **_OWNER)
            list(one_by_one(side, api, network, 3))
            turns.append((side, api, network, pid))
        for work, count in ((one_by_one, 10), (in_a_row, 50)):
            print(f"{work.__name__.replace('_', ' ').capitalize()}, in turns of {count}")
            times, cpu = defaultdict(lambda: defaultdict(list)), defaultdict(float)
            rounds = max(args.ports // count, 1)
            for side, api, network, pid in turns * rounds:
                cpu[side.name] -= side.cpu_seconds(pid)
                for title, seconds in work(side, api, network, count):
                    times[title][side.name].append(seconds * 1000)
                cpu[side.name] += side.cpu_seconds(pid)
            for title, own in times.items():
                show(title, *(statistics.median(own[side.name]) for side in sides))
            show("CPU for each", *(cpu[side.name] / (rounds * count) * 1000 for side in sides))


def show(title, ours, theirs, unit="ms"):
    both = f"ml2core {ours:6.1f} {unit}, Neutron {theirs:6.1f} {unit}"
    print(f"  {title:26} {both}: {theirs / ours:.1f}x")


def seed(peer, count):
    """Neutron makes each network and its first port. The other ports are copies of its rows."""
    api, firsts = TimingClient(peer.url), []
    for number in range(count // _PER_NETWORK):
        api.subnet(network := api.network(_OWNER), f"10.{number}.0.0/22", **_OWNER)
        address = {"ip_address": f"10.{number}.0.10"}
        firsts.append(api.port(network, _OWNER, fixed_ips=[address]))
    peer.stop_api()
    with sa.create_engine(peer.database, poolclass=sa.NullPool).begin() as connection:
        names, metadata = ("standardattributes", *_OF_A_PORT), sa.MetaData()
        metadata.reflect(connection, only=names, resolve_fks=False)

        def rows_of(name, column, value):
            table = metadata.tables[name]
            return (
                connection.execute(table.select().where(table.c[column] == value)).mappings().all()
            )

        copies = defaultdict(list)
        for number, first in enumerate(firsts):
            real = {name: rows_of(name, column, first["id"]) for name, column in _OF_A_PORT.items()}
            [standard] = rows_of("standardattributes", "id", real["ports"][0]["standard_attr_id"])
            for last in range(11, 10 + _PER_NETWORK):
                serial, port_id = 10**6 + number * 1024 + last, str(uuid.uuid4())
                own = {
                    "standard_attr_id": serial,
                    "mac_address": f"fa:16:3f:{serial.to_bytes(3).hex(':')}",
                    "ip_address": f"10.{number}.{last // 256}.{last % 256}",
                }
                copies["standardattributes"].append({**standard, "id": serial})
                for name, column in _OF_A_PORT.items():
                    for row in real[name]:
                        copies[name].append(
                            {k: own.get(k, row[k]) for k in row} | {column: port_id}
                        )
        for name, rows in copies.items():
            for some in chunks(rows):
                connection.execute(metadata.tables[name].insert(), some)


def repair(side, command, patience):
    """The seconds of the whole command, and those of CPU. It is stopped after `patience`."""
    before, log = side.ovn.snapshot(), side.ovn.folder / "repair.log"
    cpu, started = -side.cpu_seconds(), time.perf_counter()
    with log.open("w") as output:
        process = subprocess.Popen(command, stdout=output, stderr=output)
    while not (ended := os.wait4(process.pid, os.WNOHANG))[0]:
        if time.perf_counter() > started + patience:
            os.kill(process.pid, signal.SIGKILL)
        time.sleep(0.02)
    seconds, process.returncode = time.perf_counter() - started, os.waitstatus_to_exitcode(ended[1])
    cpu += side.cpu_seconds() + ended[2].ru_utime + ended[2].ru_stime
    assert process.returncode == 0 or seconds > patience, log.read_text()[-3000:]
    after = side.ovn.snapshot()
    old = {row["_version"] for rows in before.values() for row in rows}
    written = sum(row["_version"] not in old for rows in after.values() for row in rows)
    fate = "was STOPPED, so its figures are lower bounds" if process.returncode else "finished"
    print(f"  {side.name} wrote {written:,} rows, has {len(after[_PORTS]):,} ports, and {fate}")
    return seconds, cpu


def resync(args, peer, server, sides):
    seed(peer, args.ports)
    imported = server.ml2("db", "import", peer.database)
    assert imported.returncode == 0, imported.stdout + imported.stderr
    files = [f"--config-file={file}" for file in peer.files]
    commands = (
        [ML2, "drivers", "resync", "ovn", f"--config-file={server.ini}"],
        [peer.venv / "bin/neutron-ovn-db-sync-util", *files, "--ovn-neutron_sync_mode=repair"],
    )

    def compare(title):
        print(f"{title}; the load is {os.getloadavg()[0]:.1f}", flush=True)
        ours, theirs = (repair(*each, args.patience) for each in zip(sides, commands, strict=True))
        show("time", ours[0], theirs[0], "s")
        show("CPU", ours[1], theirs[1], "s")

    ours, theirs = (side.ovn.nb for side in sides)
    theirs.stop()
    theirs.create()
    compare("From an empty northbound database")
    if len(theirs.rows(_PORTS)) < len(ours.rows(_PORTS)):
        print("Neutron goes on with a copy of the rows that ml2core wrote")
        theirs.stop()
        theirs.file.write_bytes(ours.file.read_bytes())
        theirs.start()
    compare("With every port's row there")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("what", choices=["create", "resync"])
    parser.add_argument("--ports", type=int)
    parser.add_argument("--patience", type=float, default=150, help="seconds for one repair")
    args = parser.parse_args()
    work, usual = {"create": (create, 100), "resync": (resync, 10_000)}[args.what]
    args.ports = args.ports or usual
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        ours, theirs = (stack.enter_context(Central()) for _ in range(2))
        ours.create()
        theirs.create()
        # With a final dot, Neutron's repair would rewrite the DHCP options in ml2core's rows.
        ini = "[DEFAULT]\ndns_domain = cloud.example\n"
        peer = stack.enter_context(Peer(folder / "peer", theirs.nb.path, theirs.sb.path, ini=ini))
        server = ServerProcess(folder / "ml2core", peer.settings_for_ours() + ours.ini)
        sides = Side("ml2core", ours, peer.pid("db")), Side("Neutron", theirs, peer.pid("db"))
        work(args, peer, server, sides)
        print(f"{args.ports:,} ports; the load is {os.getloadavg()[0]:.1f}")


if __name__ == "__main__":
    main()
