"""A server of 1,000 ports against one of 100,000, with the query plans of the larger.

python -m benchmarks.growth [--database NAME]... [--buffer-pool MB]
"""

import argparse
import collections
import contextlib
import itertools
import random
import re
import statistics
import time

import pytest
import sqlalchemy as sa

from ml2core.testing import Cloud
from tests.access.conftest import Tenants, TokensThatSayWho
from tests.processes import ServerProcess

from .measuring import SERVERS, TimingClient, scratch, worker_megabytes

PORTS_A_NETWORK, NETWORKS_A_PROJECT = 20, 5
ROUNDS = 60
DATABASES = ("sqlite", *SERVERS)
SIZE_QUERIES = {
    "sqlite": "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size",
    "mariadb": "SELECT sum(data_length + index_length) FROM information_schema.tables "
    "WHERE table_schema = database()",
    "postgresql": "SELECT pg_database_size(current_database())",
}


def fill(cloud, ports):
    """Returns a sample of the ports."""
    sample, count = [], 1000 // PORTS_A_NETWORK
    for batch in range(ports // 1000):
        owners = [{"project_id": f"p{batch}-{n // NETWORKS_A_PROJECT}"} for n in range(count)]
        networks = cloud.call("POST", "networks", {"networks": owners})
        on = [{"network_id": n["id"], "project_id": n["project_id"]} for n in networks]
        subnets = [each | {"cidr": "10.0.0.0/24", "ip_version": 4} for each in on]
        cloud.call("POST", "subnets", {"subnets": subnets})
        bodies = [
            each | {"name": f"vm-{batch}-{n}", "device_id": f"vm-{batch}-{n}"}
            for n, each in enumerate(on * PORTS_A_NETWORK)
        ]
        # A tenth are bound, or have failed to bind: ten on each host.
        for n, body in enumerate(bodies[:100]):
            body["binding:host_id"] = f"host-{batch}-{n // 10}"
        sample += cloud.call("POST", "ports", {"ports": bodies})[:50]
    with cloud._server.database.engine.connect() as connection:
        for table in sa.inspect(connection).get_table_names():
            keyword = "ANALYZE TABLE" if connection.dialect.name == "mysql" else "ANALYZE"
            connection.exec_driver_sql(f"{keyword} {table}")
    # A marker near the end would give a short page.
    return sorted(sample, key=lambda port: port["id"])[: len(sample) // 2]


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
    for key in ("network_id", "project_id", "device_id", "mac_address", "name", "binding:host_id"):
        assert api.search("port", f"{key}={port[key]}")
        yield f"ports by {key}"
    assert api.search("port", f"security_groups={port['security_groups'][0]}")
    yield "ports by security group"
    ip = port["fixed_ips"][0]
    assert api.search(
        "port", f"fixed_ips=ip_address={ip['ip_address']}&fixed_ips=subnet_id={ip['subnet_id']}"
    )
    yield "ports by address"
    assert api.search("subnet", f"network_id={port['network_id']}")
    yield "subnets by network_id"
    api.search("port", f"limit=100&marker={port['id']}")
    yield "a page of 100 ports"
    api.search("port", "limit=100&status=DOWN")
    yield "the same, by status"
    for key in ("name", "created_at"):
        api.search("port", f"limit=100&sort_key={key}&sort_dir=asc&marker={port['id']}")
        yield f"the same, sorted by {key}"


def members_tour(tenants, port):
    """The lists of a user who sees only one project."""
    member = tenants.user(port["project_id"], "member")
    for collection in ("ports", "subnets", "networks", "security-groups", "security-group-rules"):
        assert member.call("GET", collection)
        yield f"a member's {collection}"
    assert member.search("port", f"device_id={port['device_id']}")
    yield "a member's ports by device_id"


def scans(cloud, calls):
    """The statements of these calls whose plan reads the whole of a table that grows."""
    engine, sent = cloud._server.database.engine, {}

    def note(connection, cursor, statement, values, context, many):
        if not many and statement.startswith(("SELECT", "UPDATE", "DELETE")):
            sent[statement] = values

    sa.event.listen(engine, "before_cursor_execute", note)
    list(calls)
    sa.event.remove(engine, "before_cursor_execute", note)
    with engine.connect() as connection:
        sizes = {
            t: connection.scalar(sa.text(f"SELECT count(*) FROM {t}"))
            for t in sa.inspect(connection).get_table_names()
        }
        for statement, values in sent.items():
            verb = "EXPLAIN QUERY PLAN" if engine.dialect.name == "sqlite" else "EXPLAIN"
            plan = connection.exec_driver_sql(f"{verb} {statement}", values).all()
            # Walking an index in the page's order ends at the limit.
            stops = "LIMIT" in statement and not re.search("filesort|TEMP B-TREE", str(plan))
            for row in plan:
                if engine.dialect.name == "mysql":
                    whole = row.type == "ALL" or (row.type == "index" and not stops)
                    table = row.table if whole else None
                else:
                    found = re.search(r"(?:Seq Scan on|^SCAN) (\w+)( USING)?", row[-1])
                    table = found[1] if found and not (found[2] and stops) else None
                if sizes.get(table, 0) > 1000:
                    yield f"{table}: {' '.join(statement.split())[:200]}"


class Side:
    """An admin calls a server process. A member calls one in here, to need no Keystone."""

    def __init__(self, stack, database, ports, buffer_pool):
        folder, ini = stack.enter_context(scratch(database))
        ini += "[DEFAULT]\nagent_down_time = 3600\n"
        with Cloud(folder, ini) as cloud, cloud._server.database.engine.connect() as connection:
            if database == "mariadb":
                size = buffer_pool * 2**20
                connection.exec_driver_sql(f"SET GLOBAL innodb_buffer_pool_size = {size}")
            cloud.heartbeat("h1")
            self.sample = fill(cloud, ports)
            self.megabytes = connection.exec_driver_sql(SIZE_QUERIES[database]).scalar() / 2**20
        with pytest.MonkeyPatch.context() as patch:
            identity = TokensThatSayWho(patch)
            self.tenants = Tenants(stack.enter_context(Cloud(folder, ini + identity.ini)), identity)
        self.server = stack.enter_context(ServerProcess(folder, ini))
        self.api = TimingClient(self.server.url)
        self.times = collections.defaultdict(list)

    def time_tours(self, port):
        for label in tour(self.api, port):
            self.times[label].append(self.api.seconds * 1000)
        started = time.perf_counter()
        for label in members_tour(self.tenants, port):
            self.times[label].append((time.perf_counter() - started) * 1000)
            started = time.perf_counter()

    def scans(self):
        port = self.sample[0]
        calls = itertools.chain(tour(self.tenants.admin, port), members_tour(self.tenants, port))
        return list(scans(self.tenants.cloud, calls))


def measure(database, buffer_pool):
    with contextlib.ExitStack() as stack:
        small, large = sides = [Side(stack, database, n, buffer_pool) for n in (1000, 100_000)]
        choose = random.Random(1).choice
        for _, side in itertools.product(range(ROUNDS), sides):
            side.time_tours(choose(side.sample))
        print(f"{database + ', median ms':34} 1,000 ports  100,000  ratio")
        for label in small.times:
            few, many = (statistics.median(side.times[label]) for side in sides)
            print(f"{label:34} {few:11.2f} {many:8.2f} {many / few:6.2f}")
        print(f"tables and indexes at 100,000 ports: {large.megabytes:.0f} MB")
        print("full scans at 100,000 ports:", *large.scans() or ["none"], sep="\n  ")
        for side in sides:
            seconds = []
            for _ in range(3):
                listed = len(side.api.search("port"))
                seconds.append(side.api.seconds)
            print(f"list all {listed} ports: {statistics.median(seconds):.3f} s")
        print(f"the worker's peak: {worker_megabytes(large.server, 'VmHWM'):.0f} MB")


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--database", action="append", choices=DATABASES, help="by default all")
    # Enough to keep the larger cloud in memory, as an operator would see to.
    parser.add_argument("--buffer-pool", type=int, default=1024, metavar="MB", help="MariaDB's")
    args = parser.parse_args(arguments)
    for name in args.database or DATABASES:
        measure(name, args.buffer_pool)


if __name__ == "__main__":
    main()
