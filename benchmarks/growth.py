"""How ml2core's costs grow with the size of a cloud.

python -m benchmarks.growth [sqlite] [mariadb] [postgresql] [pools] [memory] [hooks]
"""

import collections
import contextlib
import itertools
import random
import re
import statistics
import sys
import tempfile
import time
from pathlib import Path

import sqlalchemy as sa

from ml2core.api import MechanismDriver
from ml2core.testing import Cloud
from tests.databases import MariaDB, PostgreSQL
from tests.processes import ServerProcess
from tests.recorder import HOOKS, Recorder
from tests.statements import counting

from .measuring import TimingClient, worker_megabytes

PORTS_A_NETWORK = 20
SERVERS = {"mariadb": MariaDB, "postgresql": PostgreSQL}


@contextlib.contextmanager
def scratch(database="sqlite"):
    """Yields a folder, and the ini text for an empty database."""
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
        url = f"sqlite:///{folder}/ml2core.db"
        if database in SERVERS:
            url = stack.enter_context(SERVERS[database]()).url
        yield Path(folder), f"[database]\nconnection = {url}\nsqlite_synchronous = false\n"


def fill(cloud, ports):
    """Returns a sample of the ports."""
    sample = []
    for batch in range(ports // 1000):
        owners = [{"project_id": f"p{batch}-{n // 5}"} for n in range(1000 // PORTS_A_NETWORK)]
        networks = cloud.call("POST", "networks", {"networks": owners})
        on = [{"network_id": n["id"], "project_id": n["project_id"]} for n in networks]
        subnets = [each | {"cidr": "10.0.0.0/24", "ip_version": 4} for each in on]
        cloud.call("POST", "subnets", {"subnets": subnets})
        bodies = [
            each | {"device_id": f"vm-{batch}-{n}"} for n, each in enumerate(on * PORTS_A_NETWORK)
        ]
        sample += cloud.call("POST", "ports", {"ports": bodies})[:50]
    with cloud._server.database.engine.connect() as connection:
        for table in sa.inspect(connection).get_table_names():
            keyword = "ANALYZE TABLE" if connection.dialect.name == "mysql" else "ANALYZE"
            connection.exec_driver_sql(f"{keyword} {table}")
    return sample


def tour(api, port):
    """Makes each kind of call, and yields its name straight afterwards."""
    owner, old = {"project_id": port["project_id"]}, {"id": port["network_id"]}
    made = {"network": api.network(owner)}
    yield "create network"
    made["subnet"] = api.subnet(made["network"], **owner)
    yield "create subnet"
    made["port"] = api.port(old, owner, host="h1")
    yield "create bound port"
    for kind in reversed(made):
        api.show(kind, made[kind])
        yield f"show {kind}"
        api.update(kind, made[kind], name="renamed")
        yield f"update {kind}"
        api.delete(kind, made[kind])
        yield f"delete {kind}"
    for key in ("network_id", "project_id", "device_id", "mac_address"):
        assert api.search("port", f"{key}={port[key]}")
        yield f"ports by {key}"
    ip = port["fixed_ips"][0]
    assert api.search(
        "port", f"fixed_ips=ip_address={ip['ip_address']}&fixed_ips=subnet_id={ip['subnet_id']}"
    )
    yield "ports by address"
    api.search("port", f"limit=100&marker={port['id']}")
    yield "a page of 100 ports"


def scans(cloud, port):
    """The statements of a tour whose plan reads the whole of a table that grows."""
    engine, sent = cloud._server.database.engine, {}

    def note(connection, cursor, statement, values, context, many):
        if not many and statement.startswith(("SELECT", "UPDATE", "DELETE")):
            sent[statement] = values

    sa.event.listen(engine, "before_cursor_execute", note)
    list(tour(cloud, port))
    sa.event.remove(engine, "before_cursor_execute", note)
    with engine.connect() as connection:
        sizes = {
            t: connection.scalar(sa.text(f"SELECT count(*) FROM {t}"))
            for t in sa.inspect(connection).get_table_names()
        }
        for statement, values in sent.items():
            verb = "EXPLAIN QUERY PLAN" if engine.dialect.name == "sqlite" else "EXPLAIN"
            for row in connection.exec_driver_sql(f"{verb} {statement}", values):
                if engine.dialect.name == "mysql":
                    table = row.table if row.type in ("ALL", "index") else None
                else:
                    table = next(iter(re.findall(r"(?:Seq Scan on|^SCAN) (\w+)", row[-1])), None)
                if sizes.get(table, 0) > 1000:
                    yield f"{table}: {' '.join(statement.split())[:200]}"


def size(database):
    with contextlib.ExitStack() as stack:
        sides = []
        for ports in (1000, 100_000):
            folder, ini = stack.enter_context(scratch(database))
            ini += "[DEFAULT]\nagent_down_time = 3600"
            with Cloud(folder, ini) as cloud:
                cloud.heartbeat("h1")
                sample = fill(cloud, ports)
                scanning = list(scans(cloud, sample[0]))
            server = stack.enter_context(ServerProcess(folder, ini))
            # A marker near the end would give a short page.
            early = sorted(sample, key=lambda port: port["id"])[: len(sample) // 2]
            sides.append((TimingClient(server.url), early, collections.defaultdict(list)))
        choose = random.Random(1).choice
        for _, (api, sample, times) in itertools.product(range(40), sides):
            for label in tour(api, choose(sample)):
                times[label].append(api.seconds * 1000)
        print(f"{database + ', median ms':24} 1,000 ports  100,000  ratio")
        for label in sides[0][2]:
            small, large = (statistics.median(times[label]) for _, _, times in sides)
            print(f"{label:24} {small:11.2f} {large:8.2f} {large / small:6.2f}")
        print("full scans at 100,000 ports:", *scanning or ["none"], sep="\n  ")
        for api, _, _ in sides:
            listed = len(api.search("port"))
            print(f"list all {listed} ports: {api.seconds:.3f} s")
        print(f"the worker's peak: {worker_megabytes(server, 'VmHWM'):.0f} MB")


def median_ms(step, times=30):
    seconds = []
    for _ in range(times):
        started = time.perf_counter()
        undo = step()
        seconds.append(time.perf_counter() - started)
        undo()
    return statistics.median(seconds) * 1000


def pools():
    vlans = "[ml2]\ntenant_network_types = vlan\n[ml2_type_vlan]\nnetwork_vlan_ranges = physnet1"
    with scratch() as (folder, ini), Cloud(folder, ini + vlans) as cloud:
        cloud.subnet(network := cloud.network(), "10.0.0.0/16")
        for name, kind, body, free in (
            ("address of a /16", "port", {"network_id": network["id"]}, 2**16 - 3),
            ("VLAN", "network", {}, 4093),
        ):

            def take(kind=kind, body=body):
                made = cloud.create(kind, body)
                return lambda: cloud.delete(kind, made)

            first = median_ms(take)
            for done in range(0, free - 1, 1000):
                cloud.call("POST", f"{kind}s", {f"{kind}s": [body] * min(1000, free - 1 - done)})
            print(f"the first {name}: {first:.2f} ms; the last: {median_ms(take):.2f} ms")
            take()
            assert cloud.request("POST", f"{kind}s", {kind: body}).status in (409, 503)


def memory():
    with scratch() as (folder, ini), ServerProcess(folder, ini) as server:
        api, requests = TimingClient(server.url), 0
        port = api.port(device_id="vm")
        for mark in (10_000, 50_000, 100_000, 150_000, 200_000):
            while requests < mark:
                requests += len(list(tour(api, port)))
                for _ in range(82):
                    requests += bool(api.show("port", port))
            print(f"the worker after {mark} requests: {worker_megabytes(server):.1f} MB")


def hooks():
    empty = type("Empty", (MechanismDriver,), dict.fromkeys(HOOKS, lambda self, context: None))
    with contextlib.ExitStack() as stack:
        sides = []
        for drivers in ({"a": Recorder()}, {"a": Recorder(), "b": empty()}):
            folder, ini = stack.enter_context(scratch())
            ini += f"[ml2]\nmechanism_drivers = {','.join(drivers)}"
            cloud = stack.enter_context(Cloud(folder, ini, drivers=drivers))
            cloud.subnet(network := cloud.network(), "10.0.0.0/16")
            sides.append((cloud, network, []))
        for _, (cloud, network, seconds) in itertools.product(range(1000), sides):
            started = time.perf_counter()
            cloud.port(network)
            seconds.append(time.perf_counter() - started)
        for name, (cloud, network, seconds) in zip(
            ("one driver", "and an empty one"), sides, strict=True
        ):
            with counting(cloud) as statements:
                cloud.port(network)
            median = statistics.median(seconds) * 1000
            print(f"create a port, {name}: {median:.2f} ms, {len(statements)} statements")


def main(names=()):
    parts = {"pools": pools, "memory": memory, "hooks": hooks}
    for name in names or ("sqlite", *SERVERS, *parts):
        parts[name]() if name in parts else size(name)


if __name__ == "__main__":
    main(sys.argv[1:])
