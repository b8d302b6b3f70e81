"""A server of 1,000 ports against a far larger one, with the query plans of the larger.

python -m benchmarks.growth [--database NAME]... [--ports N] [--buffer-pool MB]
python -m benchmarks.growth --urls SMALL LARGE [--ports N] [--fill-only]
"""

import argparse
import collections
import contextlib
import functools
import itertools
import random
import re
import statistics
import time
import urllib.request

import pytest
import sqlalchemy as sa

from ml2core.testing import Cloud
from tests.access.conftest import Tenants, TokensThatSayWho
from tests.processes import ServerProcess

from .measuring import SERVERS, TimingClient, scratch, worker_megabytes

PORTS_A_NETWORK, NETWORKS_A_PROJECT = 20, 5
ROUNDS = 60
# Neutron's default quotas, which with no Keystone would be off.
INI = """
[DEFAULT]
agent_down_time = 3600
[quotas]
quota_network = 100
quota_subnet = 100
quota_port = 500
quota_security_group = 10
quota_security_group_rule = 100
"""
DATABASES = ("sqlite", *SERVERS)
SIZE_QUERIES = {
    "sqlite": "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size",
    "mysql": "SELECT sum(data_length + index_length) FROM information_schema.tables "
    "WHERE table_schema = database()",
    "postgresql": "SELECT pg_database_size(current_database())",
}


def fill(cloud, ports):
    """Through the API, a thousand ports a request. What an earlier run has made stays."""
    count = 1000 // PORTS_A_NETWORK
    for batch in range(ports // 1000):
        if cloud.search("port", f"device_id=vm-{batch}-0"):
            continue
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
        cloud.call("POST", "ports", {"ports": bodies})
    with cloud._server.database.engine.connect() as connection:
        for table in sa.inspect(connection).get_table_names():
            keyword = "ANALYZE TABLE" if connection.dialect.name == "mysql" else "ANALYZE"
            connection.exec_driver_sql(f"{keyword} {table}")


def sample(cloud, ports):
    """Ports that have a host, from all over the cloud."""
    pick = random.Random(1).randrange
    names = (f"vm-{pick(ports // 1000)}-{pick(100)}" for _ in range(2 * ROUNDS))
    found = [cloud.search("port", f"device_id={name}")[0] for name in names]
    # A marker near the end would give a short page.
    return sorted(found, key=lambda port: port["id"])[:ROUNDS]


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

    def __init__(self, stack, folder, ini, ports):
        with Cloud(folder, ini) as cloud, cloud._server.database.engine.connect() as connection:
            cloud.heartbeat("h1")
            self.sample, self.database = sample(cloud, ports), connection.dialect.name
            size = connection.exec_driver_sql(SIZE_QUERIES[self.database]).scalar()
            self.megabytes = size / 2**20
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


def filled(stack, ports, database="sqlite", url=None, buffer_pool=None):
    """A folder, and the ini text of a database with so many ports."""
    folder, ini = stack.enter_context(scratch(database))
    ini += (f"connection = {url}\n" if url else "") + INI
    with Cloud(folder, ini) as cloud, cloud._server.database.engine.connect() as connection:
        if database == "mariadb":
            size = buffer_pool * 2**20
            connection.exec_driver_sql(f"SET GLOBAL innodb_buffer_pool_size = {size}")
        fill(cloud, ports)
    return folder, ini, ports


def measure(small, large, ports):
    sides = small, large
    for turn, side in itertools.product(range(ROUNDS), sides):
        side.time_tours(side.sample[turn])
    print(f"{small.database + ', median ms':34} 1,000 ports {ports:10,}  ratio")
    for label in small.times:
        few, many = (statistics.median(side.times[label]) for side in sides)
        print(f"{label:34} {few:11.2f} {many:10.2f} {many / few:6.2f}")
    print(f"tables and indexes at {ports:,} ports: {large.megabytes:.0f} MB")
    print(f"full scans at {ports:,} ports:", *large.scans() or ["none"], sep="\n  ")
    print(f"the worker's peak so far: {worker_megabytes(large.server, 'VmHWM'):.0f} MB")
    for side in sides:
        started = time.perf_counter()
        with urllib.request.urlopen(f"{side.server.url}/v2.0/ports") as reply:
            size = sum(map(len, iter(functools.partial(reply.read, 2**20), b"")))
        assert size == int(reply.headers["Content-Length"])
        print(f"list all ports, {size / 2**20:.0f} MB: {time.perf_counter() - started:.3f} s")
    print(f"the worker's peak: {worker_megabytes(large.server, 'VmHWM'):.0f} MB")


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--database", action="append", choices=DATABASES, help="by default all")
    parser.add_argument("--ports", type=int, default=100_000, help="of the larger server")
    # Enough to keep the larger cloud in memory, as an operator would see to.
    parser.add_argument("--buffer-pool", type=int, default=1024, metavar="MB", help="MariaDB's")
    parser.add_argument("--urls", nargs=2, metavar="URL", help="fill and keep these databases")
    parser.add_argument("--fill-only", action="store_true", help="measure in a later run")
    args = parser.parse_args(arguments)
    if args.urls:
        runs = [[{"url": url} for url in args.urls]]
    else:
        names = args.database or DATABASES
        runs = [[{"database": name, "buffer_pool": args.buffer_pool}] * 2 for name in names]
    for small, large in runs:
        with contextlib.ExitStack() as stack:
            places = [filled(stack, 1000, **small), filled(stack, args.ports, **large)]
            if not args.fill_only:
                measure(*(Side(stack, *each) for each in places), args.ports)


if __name__ == "__main__":
    main()
