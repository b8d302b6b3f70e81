"""A long list waits in a temporary file, and not in the worker's memory or in the database."""

import functools
import http.client
import json
import socket
import tempfile
import tracemalloc
from pathlib import Path

import falcon.testing
import pytest

from ml2core.api import ExtensionDriver
from ml2core.db import spool
from tests.access.conftest import Tenants, TokensThatSayWho
from tests.processes import ServerProcess, eventually
from tests.statements import counting

on_sqlite = pytest.mark.parametrize("database", ["sqlite"], indirect=True)


@pytest.fixture
def small_pieces(monkeypatch):
    monkeypatch.setattr(spool, "MEMORY_BYTES", 2000)
    monkeypatch.setattr(spool, "PIECE_ROWS", 3)
    monkeypatch.setattr(spool, "_FETCH_ROWS", 2)


def networks(client, count, **more):
    return client.call("POST", "networks", {"networks": [more] * count})


def begin_list(cloud, path):
    """The reply's headers, and its body as the WSGI server gets it."""
    start = falcon.testing.StartResponseMock()
    body = cloud._server.app(falcon.testing.create_environ(f"/v2.0/{path}"), start)
    return start.headers_dict, body


class Reader(ExtensionDriver):
    """Calls `step` before each network is shown."""

    step = None

    def extend_network_dict(self, session, base_model, result):
        if self.step:
            self.step(result)


def test_it_is_the_same_list_for_every_caller(start, monkeypatch, request):
    identity = TokensThatSayWho(monkeypatch)
    tenants = Tenants(start(identity.ini), identity)
    shared = networks(tenants.admin, 4, shared=True)
    for user in (tenants.red, tenants.blue):
        networks(user, 7)
        user.call("POST", "ports", {"ports": [{"network_id": n["id"]} for n in shared * 2]})
    queries = ("", "?fields=id&fields=name", "?fields=nothing", "?limit=7", "?limit=99")
    paths = [name + query for name in ("networks", "ports") for query in queries]
    paths += ["networks?port_security_enabled=false", "ports?sort_key=name&sort_dir=desc"]

    def answers():
        return [user.request("GET", p).body for user in (tenants.admin, tenants.red) for p in paths]

    whole = answers()
    request.getfixturevalue("small_pieces")
    assert answers() == whole
    assert ["provider:network_type" in each for each in tenants.red.search("network")] == [
        False
    ] * 11


def test_it_shows_one_moment(start, small_pieces):
    cloud = start("[ml2]\nextension_drivers = reader", reader=(reader := Reader()))
    other = start("[ml2]\nextension_drivers =")
    before = sorted(networks(cloud, 12), key=lambda each: each["id"])

    def meddle(network):
        reader.step = None
        other.delete("network", before[-1])
        other.update("network", before[-2], name="later")
        networks(other, 5)

    reader.step = meddle
    assert cloud.search("network") == before
    assert len(cloud.search("network")) == 16


def test_no_connection_waits_for_the_client(cloud, small_pieces):
    networks(cloud, 12)
    headers, body = begin_list(cloud, "networks")
    assert cloud._server.database.engine.pool.checkedout() == 0
    with counting(cloud) as statements:
        pieces = list(body)
    body.close()
    assert (statements, len(pieces) > 4) == ([], True)
    assert int(headers["content-length"]) == sum(map(len, pieces))
    assert len(json.loads(b"".join(pieces))["networks"]) == 12


def test_a_full_disk_is_an_error_and_no_short_list(cloud, small_pieces, monkeypatch):
    networks(cloud, 12)
    with monkeypatch.context() as patch:
        patch.setattr(tempfile, "TemporaryFile", functools.partial(open, "/dev/full", "wb"))
        reply = cloud.request("GET", "networks")
        assert (reply.status, "limit" in reply.message) == (503, True)
        assert len(cloud.search("network", "limit=1")) == 1
    # The statement that was broken off has left its connection fit for use.
    cloud.network()
    assert len(cloud.search("network")) == 13


@on_sqlite
def test_a_failure_at_the_end_is_an_error_and_no_short_list(start, small_pieces):
    cloud = start("[ml2]\nextension_drivers = reader", reader=(reader := Reader()))
    last = max(each["id"] for each in networks(cloud, 12))
    reader.step = lambda network: 1 / (network["id"] != last)
    assert cloud.request("GET", "networks").status == 500


def test_memory_does_not_follow_its_length(cloud, monkeypatch):
    monkeypatch.setattr(spool, "MEMORY_BYTES", 20_000)
    monkeypatch.setattr(spool, "PIECE_ROWS", 20)
    monkeypatch.setattr(spool, "_FETCH_ROWS", 20)
    peaks = []
    for more in (100, 900):
        networks(cloud, more)
        cloud.search("network")
        tracemalloc.start()
        _, body = begin_list(cloud, "networks")
        size = sum(map(len, body))
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
        body.close()
    assert peaks[1] - peaks[0] < size / 10


def test_real_clients_get_it_whole_and_one_that_leaves_frees_its_file(tmp_path):
    (folder := tmp_path / "spool").mkdir()
    server = ServerProcess(tmp_path, "api_workers = 1")
    server.environment["TMPDIR"] = str(folder)

    def open_files():
        master = server.process.pid
        (worker,) = Path(f"/proc/{master}/task/{master}/children").read_text().split()
        files = (each.resolve() for each in Path(f"/proc/{worker}/fd").iterdir())
        return sum(each.parent == folder and "gunicorn" not in each.name for each in files)

    def ask(link, version):
        link.sendall(f"GET /v2.0/ports HTTP/{version}\r\nHost: x\r\n\r\n".encode())
        reply = http.client.HTTPResponse(link)
        reply.begin()
        return reply

    with server:
        options = [{"opt_name": f"o{n}", "opt_value": "v" * 250} for n in range(100)]
        port = {"network_id": server.network()["id"], "extra_dhcp_opts": options}
        for _ in range(4):
            server.call("POST", "ports", {"ports": [port] * 100})
        with socket.create_connection(("127.0.0.1", server.tcp_port)) as link:
            for version in ("1.1", "1.1", "1.0"):
                assert len(json.load(ask(link, version))["ports"]) == 400
            assert link.recv(1) == b""
        with socket.socket() as link:
            link.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
            link.connect(("127.0.0.1", server.tcp_port))
            with ask(link, "1.1"):
                assert open_files() == 1
        eventually(lambda: open_files() == 0)
