"""Time `ml2 db import`, and measure its memory.

    python -m benchmarks.importing [--ports 100000] [--database mariadb|postgresql|sqlite]

The source is MariaDB, with the schema that Neutron 29 creates. Each port is bound, and has an
address, a security group and port security. Each network has 200 ports, a router and a group.
"""

import argparse
import os
import subprocess
import time
import uuid

import sqlalchemy as sa

from ml2core.api import chunks
from tests.databases import MariaDB
from tests.migration import neutrons
from tests.migration.source import Source
from tests.processes import ML2

from .measuring import SERVERS, scratch

_PER_NETWORK = 200
_DETAILS = (
    '{"connectivity": "l2", "port_filter": true, "ovs_hybrid_plug": false, '
    '"datapath_type": "system", "bridge_name": "br-int"}'
)


def cloud_of(ports):
    source = Source()
    del source.tables["alembic_version"]
    for n, some in enumerate(chunks(range(ports), _PER_NETWORK)):
        start = f"10.{n // 256}.{n % 256}"
        network = source.network(n + 1, f"{start}.0/24")
        source.router(network)
        group = {"security_group_id": source.resource("securitygroups")["id"]}
        for number in range(1000, 1010):
            span = {"protocol": "tcp", "port_range_min": number, "port_range_max": number}
            source.resource("securitygrouprules", **group, **span)
        for last, number in enumerate(some[1:], 2):
            vm = {"device_owner": "compute:nova", "device_id": str(uuid.uuid4())}
            port = source.port(network, f"{start}.{last}", f"host{number % 1000}", **vm)
            source.tables["ml2_port_bindings"][-1]["vif_details"] = _DETAILS
            source.add("securitygroupportbindings", port_id=port["id"], **group)
            source.add("portsecuritybindings", port_id=port["id"], port_security_enabled=True)
    return source


def fill(url, source):
    """Columns that the import does not read get the database's own defaults."""
    with sa.create_engine(url, poolclass=sa.NullPool).begin() as connection:
        connection.exec_driver_sql("SET foreign_key_checks = 0, sql_mode = ''")
        connection.exec_driver_sql("DELETE FROM securitygroupdefaultrules")
        connection.exec_driver_sql("DELETE FROM standardattributes")
        for name, rows in source.tables.items():
            table = sa.Table(name, sa.MetaData(), autoload_with=connection, resolve_fks=False)
            for some in chunks(rows):
                made = ({"id": str(uuid.uuid4())} | row for row in some)
                known = [{key: row[key] for key in row if key in table.c} for row in made]
                connection.execute(table.insert(), known)


def measure(title, *arguments):
    """The peak is read from /proc, since that of `wait4` would start at this large process's."""
    started = time.perf_counter()
    process = subprocess.Popen([ML2, *arguments], stdout=subprocess.DEVNULL)
    peak = 0
    while not (ended := os.wait4(process.pid, os.WNOHANG))[0]:
        with open(f"/proc/{process.pid}/status") as status:
            peak = max([peak, *(int(each.split()[1]) for each in status if "VmHWM" in each)])
        time.sleep(0.1)
    process.returncode, usage = os.waitstatus_to_exitcode(ended[1]), ended[2]
    assert process.returncode == 0, f"{title} failed"
    seconds, cpu = time.perf_counter() - started, usage.ru_utime + usage.ru_stime
    print(
        f"{title:10} {seconds:6.1f} s, {cpu:6.1f} s of its own CPU, {peak / 1024:4.0f} MB",
        flush=True,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--ports", type=int, default=100_000)
    parser.add_argument("--database", choices=[*SERVERS, "sqlite"], default="mariadb")
    args = parser.parse_args()
    with MariaDB() as neutron, scratch(args.database) as (folder, ini):
        neutrons.create_schema(29, neutron.url, folder)
        fill(neutron.url, cloud_of(args.ports))
        (folder / "ours.ini").write_text(f"{ini}[DEFAULT]\nservice_plugins = router\n")
        config = f"--config-file={folder / 'ours.ini'}"
        print(f"{args.ports:,} ports into {args.database}; the load is {os.getloadavg()[0]:.1f}")
        measure("dry run", "db", "import", neutron.url, "--dry-run", config)
        measure("import", "db", "import", neutron.url, config)
        measure("verify", "db", "verify", config)


if __name__ == "__main__":
    main()
