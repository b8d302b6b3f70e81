"""A server, its database, its broker and its hosts, all running."""

import collections
import contextlib
import os
import shutil
import time
from pathlib import Path

import sqlalchemy as sa

from ml2core.api.datapath import tap_name
from ml2core.db.tables import ports
from tests.databases import MariaDB
from tests.processes import ServerProcess, run
from tests.rabbitmq import Broker

from ..measuring import TimingClient, processes
from . import data
from .hosts import RackProcess

RACKS = 4


def filled_database(folder, cleanup, hosts, kept):
    """`kept` is a folder that has a copy of the database's files, or gets one."""
    database = cleanup.enter_context(MariaDB("--innodb-buffer-pool-size=1G"))
    copy = (kept or folder) / f"{hosts}-hosts"
    if copy.exists():
        database.stop()
        shutil.rmtree(database._data)
        run("cp", "-a", copy, database._data)
    else:
        data.fill(folder, database.url, hosts)
        if kept:
            database.stop()
            kept.mkdir(exist_ok=True)
            run("cp", "-a", database._data, copy)
    database.start()
    return database


class Fleet:
    def __init__(self, folder, cleanup, hosts, kept):
        folder.mkdir()
        self.hosts = hosts
        self.database = filled_database(folder, cleanup, hosts, kept)
        self._engine = sa.create_engine(self.database.url, poolclass=sa.NullPool)
        self.broker = cleanup.enter_context(contextlib.closing(Broker(folder)))
        self.broker.start()
        settings = data.SETTINGS.format(database=self.database.url)
        self.server = ServerProcess(folder, f"transport_url = {self.broker.url}{settings}")
        self.server.ml2("db", "upgrade").check_returncode()
        self.api = TimingClient(cleanup.enter_context(self.server).url)
        self._racks = [
            cleanup.enter_context(
                contextlib.closing(RackProcess(folder / f"r{n}", self.broker.url))
            )
            for n in range(RACKS)
        ]

    def start_hosts(self):
        taps = collections.defaultdict(list)
        for host, port_id in self._rows(sa.select(ports.c.host, ports.c.id)):
            taps[host].append(tap_name(port_id))
        for number, rack in enumerate(self._racks):
            share = (f"h{n}" for n in range(number, self.hosts, RACKS))
            rack.pipe.send(("start", {host: taps[host] for host in share}))
        for rack in self._racks:
            rack.pipe.recv()

    def tell(self, method, *arguments):
        """Call a method of every `Rack`, and join the lists that they return."""
        for rack in self._racks:
            rack.pipe.send((method, *arguments))
        return [each for rack in self._racks for each in rack.pipe.recv() or ()]

    def events_until(self, is_enough, seconds=120):
        events, deadline = [], time.monotonic() + seconds
        while not is_enough(events):
            assert time.monotonic() < deadline, collections.Counter(each.kind for each in events)
            time.sleep(0.1)
            events += self.tell("events")
        return events

    def is_complete(self):
        """Whether every host has all its ports, their peers' places and its groups' members."""
        own, everyone = data.PORTS_A_NETWORK, data.PORTS_A_NETWORK * data.HOSTS_A_NETWORK
        return self.tell("holdings") == [(own, everyone - own, everyone)] * self.hosts

    def statements(self):
        return int(self._rows(sa.text("SHOW GLOBAL STATUS LIKE 'Questions'"))[0][1])

    def usage(self):
        """For each part, its seconds of CPU so far and its megabytes."""
        parts = {
            "server": processes(self.server),
            "database": [self.database._process.pid],
            "broker": [self.broker._node.pid],
            "simulated hosts": [rack.process.pid for rack in self._racks],
        }
        found = {}
        for name, pids in parts.items():
            stats = [Path(f"/proc/{pid}/stat").read_text().split(")")[-1].split() for pid in pids]
            ticks = sum(int(fields[11]) + int(fields[12]) for fields in stats)
            pages = sum(int(fields[21]) for fields in stats)
            found[name] = (
                ticks / os.sysconf("SC_CLK_TCK"),
                pages * os.sysconf("SC_PAGESIZE") / 2**20,
            )
        return found

    def _rows(self, query):
        with self._engine.connect() as connection:
            return connection.execute(query).all()
