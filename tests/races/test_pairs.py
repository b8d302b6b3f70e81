"""Race pairs of writes on two servers. RACE_PAIRS and RACE_SEED choose how many, and which."""

import contextlib
import itertools
import json
import os
import random
import re
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import sqlalchemy as sa

from ml2core.api import MechanismDriver
from ml2core.services.port_forwarding.tables import forwardings
from ml2core.services.trunks.trunks import Trunks
from tests import all_tables
from tests.access.conftest import identity, start_tenants  # noqa: F401

from . import scene

PAIRS, SEED = int(os.environ.get("RACE_PAIRS", "40")), int(os.environ.get("RACE_SEED", "1"))
KNOWN_TO_CLASH = [
    ("create a floating IP", "delete a floating IP"),
    ("create a back floating IP", "remove a gateway"),
    ("create a firewall group", "remove an interface"),
    ("withdraw the group", "use the granted group"),
    ("withdraw the address group", "name the granted address group"),
    ("make a group stateless", "join two groups"),
    ("withdraw the policy", "use the granted policy"),
    ("withdraw the external network", "set the granted gateway"),
    ("make a network internal", "set a gateway"),
    ("create a bound port", "lower a quota"),
    ("create an overlapping subnet", "move a gateway"),
    ("forward a port", "associate"),
    ("forward a port", "forward a second port"),
    ("forward a back port", "remove an interface"),
    ("forward a second port", "delete a forwarding"),
    ("move a forwarding", "delete a port"),
    ("withdraw the policy", "limit a granted floating IP"),
    ("allocate a topology", "allocate a topology"),
    ("add a subport", "add it elsewhere"),
    ("add a subport", "delete a port"),
    ("add a subport", "activate a binding"),
    ("activate a binding", "activate a binding"),
    ("activate a binding", "delete a binding"),
    ("create a binding", "create a binding"),
]
UUID = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")


class Ordered(MechanismDriver):
    """It makes writes use the journal, its order keys and its holds."""

    def order_key(self, context):
        return context.current["project_id"]

    def create_port_postcommit(self, context):
        return context

    update_port_postcommit = delete_port_postcommit = create_port_postcommit
    delete_network_postcommit = create_port_postcommit


class Track:
    """Two servers on one database, which is put back to the same scene before each run."""

    def __init__(self, servers):
        self.servers, self.writes = servers, scene.build(servers[0])
        self.deadlocks, self._pauses = [], None
        servers[0].cloud.drain()
        engines = [server.cloud._server.database.engine for server in servers]
        for engine in engines:
            sa.event.listen(engine, "before_cursor_execute", self._pause)
            sa.event.listen(engine, "handle_error", self._note_error)
        self._engine = engines[0]
        self._start = self._rows()

    def race(self, names, seed):
        with self._fresh(), ThreadPoolExecutor(2) as threads:
            self._pauses = random.Random(seed)
            replies = list(threads.map(self._send, self.servers, names))
            self._pauses = None
            return replies, self._dangling()

    def in_turn(self, names):
        with self._fresh():
            return [self._send(self.servers[0], name).status < 400 for name in names]

    def _send(self, server, name):
        who, *request = self.writes[name]
        if self._pauses:
            time.sleep(self._pauses.choice([0, 0, 0.01, 0.03]))
        return getattr(server, who).request(*request)

    def _pause(self, *_):
        if self._pauses:
            time.sleep(self._pauses.choice([0, 0, 0, 0.001, 0.008]))

    def _note_error(self, context):
        if "deadlock" in str(context.original_exception).lower():
            self.deadlocks.append(context.statement)

    def _rows(self):
        with self._engine.connect() as connection:
            return {
                table: [dict(row) for row in connection.execute(table.select()).mappings()]
                for table in (*all_tables.metadata.sorted_tables, forwardings, Trunks.table)
            }

    def _dangling(self):
        """The ids that a resource names, though no row has them."""
        self._now = self._rows()
        rows = [row for each in self._now.values() for row in each if "id" in row]
        named = set()
        for document in (json.loads(row["document"]) for row in rows if "document" in row):
            if document.get("device_owner") == "network:dhcp":
                del document["device_id"]
            named.update(UUID.findall(json.dumps(document)))
        return named - {row["id"] for row in rows}

    @contextlib.contextmanager
    def _fresh(self):
        self._now = None
        yield
        now = self._now or self._rows()
        is_mysql = self._engine.dialect.name == "mysql"
        keys = "SET foreign_key_checks = %s" if is_mysql else "SET session_replication_role = %s"
        with self._engine.connect() as connection:
            connection.exec_driver_sql(keys % (0 if is_mysql else "replica"))
            for table, rows in self._start.items():
                if now[table] != rows:
                    connection.execute(table.delete())
                    if rows:
                        connection.execute(table.insert(), rows)
            connection.exec_driver_sql(keys % (1 if is_mysql else "origin"))


@pytest.fixture(params=["mariadb", "mysql", "postgresql"])
def database(request):
    server = request.getfixturevalue(request.param)
    # Only an empty database gets the tables of a plugin that has its own migrations.
    server.wipe()
    return server


@pytest.fixture
def track(start_tenants):  # noqa: F811
    # The agents must outlive the longest run.
    ini = scene.INI + "[DEFAULT]\nagent_down_time = 100000\n"
    ini += f"service_plugins = {scene.PLUGINS},port_forwarding,trunk\n"
    return Track([start_tenants(ini, ordered=Ordered()) for _ in range(2)])


def faults_of(track, names, seed):
    replies, dangling = track.race(names, seed)
    while track.deadlocks:
        yield f"deadlock in {track.deadlocks.pop()}"
    if dangling:
        yield f"broken references to {dangling}"
    passed = [reply.status < 400 for reply in replies]
    if any(reply.status >= 500 for reply in replies) or (
        passed != track.in_turn(names) and passed[::-1] != track.in_turn(names[::-1])
    ):
        yield f"no order of the two gives {[reply.error for reply in replies]}"


@pytest.mark.databases
@pytest.mark.timeout(600 + PAIRS * 3)
def test_two_writes_at_once_end_as_they_would_in_turn(track):
    assert [name for name in track.writes if track.in_turn([name]) != [True]] == []
    chance = random.Random(SEED)
    pairs = list(itertools.combinations_with_replacement(track.writes, 2))
    chosen = KNOWN_TO_CLASH * 3 + chance.sample(pairs, min(PAIRS, len(pairs)))
    faults = [(pair, f) for pair in chosen for f in faults_of(track, pair, chance.random())]
    assert not faults, "\n".join(map(str, faults))


@pytest.mark.databases
def test_eight_clients_make_and_delete_floating_ips_behind_one_router(track):
    _, _, path, body = track.writes["create a floating IP"]
    red = track.servers[0].red
    network = {"id": red.call("GET", f"ports/{body['floatingip']['port_id']}")["network_id"]}

    def client(number, port):
        user, wanted = track.servers[number % 2].red, body["floatingip"] | {"port_id": port["id"]}
        for _ in range(8):
            user.delete("floatingip", user.call("POST", path, {"floatingip": wanted}))

    with ThreadPoolExecutor(8) as threads:
        list(threads.map(client, range(8), [red.port(network) for _ in range(8)]))
    assert track.deadlocks == []
