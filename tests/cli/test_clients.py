"""Slow and silent clients against the real server. This also pins what we need of gunicorn."""

import contextlib
import http.client
import json
import re
import resource
import select
import socket
import ssl
import threading
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import bcrypt
import pytest

from ml2core.rest import connections
from ml2core.rest.connections import MAX_CONNECTIONS
from tests.access.test_strategies import self_signed
from tests.processes import ServerProcess, eventually

GET = b"GET /v2.0/networks HTTP/1.1\r\nHost: x\r\n\r\n"
HALF_HEADER = GET[:-6]
HALF_BODY = b'POST /v2.0/networks HTTP/1.1\r\nHost: x\r\nContent-Length: 99\r\n\r\n{"network": {}}'
HALF_CHUNK = b"POST /v2.0/networks HTTP/1.1\r\nHost: x\r\nTransfer-Encoding: chunked\r\n\r\n9\r\n{"
HALF_RECORD = b"\x16\x03\x01\x02\x00\x01"


class Secure(ServerProcess):
    def __init__(self, folder):
        folder.mkdir()
        (pem := folder / "server.pem").write_bytes(self_signed("127.0.0.1"))
        super().__init__(folder, f"use_ssl = true\n[ssl]\ncert_file = {pem}")
        self.context = ssl.create_default_context(cafile=pem)

    def connect(self):
        return http.client.HTTPSConnection("127.0.0.1", self.tcp_port, context=self.context)

    def _send(self, method, target, data, headers):
        with contextlib.closing(self.connect()) as connection:
            connection.request(method, target, data, headers)
            reply = connection.getresponse()
            return reply.status, reply.read(), {"content-type": "json"}


@pytest.fixture
def dial():
    files, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(files, 2 * MAX_CONNECTIONS), most))
    with contextlib.ExitStack() as stack:

        def dial(server, data):
            link = stack.enter_context(socket.create_connection(("127.0.0.1", server.tcp_port), 10))
            link.sendall(data)
            return link

        yield dial


def is_closed(link):
    watch = select.poll()
    watch.register(link, select.POLLRDHUP)
    return bool(watch.poll(0))


def ask(connection):
    connection.request("GET", "/v2.0/networks")
    return json.load(connection.getresponse())


@pytest.mark.databases  # It takes half a minute.
def test_slow_clients_stop_nobody_and_are_cut_off(tmp_path, dial):
    with ServerProcess(tmp_path) as server, Secure(tmp_path / "tls") as secure:
        server.call("POST", "networks", {"networks": [{"name": "n" * 255}] * 100})
        kept, stalled = secure.connect(), secure.connect()
        assert ask(kept) == ask(stalled)
        socket.socket.send(stalled.sock, b"\x17\x03\x03")
        ask(again := http.client.HTTPConnection("127.0.0.1", server.tcp_port))
        again.sock.sendall(HALF_HEADER)
        unread = HALF_BODY.replace(b"networks", b"nothing")
        halves = [b"", HALF_HEADER, HALF_BODY, HALF_CHUNK, unread, GET + HALF_HEADER]
        slow = [dial(server, half) for half in halves * 70]
        slow += [dial(secure, HALF_RECORD) for _ in range(70)]
        trickles = [dial(server, HALF_HEADER), dial(server, HALF_BODY)]
        deaf = dial(server, GET * 200)
        assert server.request("GET", "/healthcheck").status == 200
        assert secure.request("GET", "networks").status == 200
        assert not any(map(is_closed, slow))
        every = [*slow, *trickles, deaf, again.sock, stalled.sock]
        for _ in range(40):
            time.sleep(1)
            for link in trickles:
                with contextlib.suppress(OSError):
                    link.sendall(b" ")
            if all(map(is_closed, every)):
                break
        assert [number for number, link in enumerate(every) if not is_closed(link)] == []
        assert b"must arrive in 25 s" in slow[2].recv(4096)
        assert not is_closed(kept.sock)
        assert ask(kept) == {"networks": []}
        assert len(server.search("network")) == 100
    assert "Traceback" not in server.log.read_text() + secure.log.read_text()


def test_a_full_worker_drops_whom_it_has_waited_for_longest_and_still_stops(tmp_path, dial):
    with ServerProcess(tmp_path) as server:
        slow = [dial(server, HALF_HEADER) for _ in range(MAX_CONNECTIONS + 50)]
        # These are answered, but never hang up.
        for _ in range(20):
            assert b"200 OK" in dial(server, b"GET / HTTP/1.0\r\n\r\n").recv(4096)
        eventually(lambda: is_closed(slow[0]), 5)
        assert not is_closed(slow[-1])
        server.process.terminate()
        assert server.process.wait(14) == 0
    assert "Traceback" not in server.log.read_text()


def test_a_full_worker_drops_no_client_that_is_only_new(monkeypatch, dial):
    monkeypatch.setattr(connections, "MAX_CONNECTIONS", 1)
    done = threading.Event()

    def echo(client, _):
        client.sendall(client.recv(1))
        client.end_request(next_has_begun=False)

    with socket.create_server(("127.0.0.1", 0)) as listener, ThreadPoolExecutor() as thread:
        thread.submit(
            connections.Connections(echo, None).accept, [listener], lambda: not done.is_set()
        )
        try:
            server = SimpleNamespace(tcp_port=listener.getsockname()[1])
            first, second = dial(server, b""), dial(server, b"2")
            time.sleep(0.3)
            first.sendall(b"1")
            assert (first.recv(1), second.recv(1)) == (b"1", b"2")
        finally:
            done.set()


def test_requests_may_follow_each_other_and_bad_ones_are_refused(tmp_path, dial):
    with ServerProcess(tmp_path) as server:
        unread = b"PUT /nothing HTTP/1.1\r\nHost: x\r\nContent-Length: 2\r\n\r\n{}"
        answers = dial(server, GET + unread + GET + b"nonsense\r\n\r\n").makefile("rb").read()
        assert re.findall(rb"HTTP/1.1 (\d+)", answers) == [b"200", b"404", b"200", b"400"]
        link = dial(
            server, HALF_BODY.partition(b"\r\n\r\n")[0] + b"\r\nExpect: 100-continue\r\n\r\n"
        )
        assert b"100 Continue" in link.recv(4096)
        link.sendall(b'{"network": {}}'.ljust(99))
        assert b"201 Created" in link.recv(4096)
        answers = dial(server, HALF_CHUNK.replace(b"9", b"no size")).makefile("rb").read()
        assert re.findall(rb"HTTP/1.1 (\d+)", answers) == [b"400"]
    assert "Traceback" not in server.log.read_text()


def test_the_access_line_says_who_asked(tmp_path):
    theirs = f"req-{uuid.uuid4()}"
    (users := tmp_path / "users").write_bytes(b"u:" + bcrypt.hashpw(b"p", bcrypt.gensalt(4)))
    ini = f"auth_strategy = http_basic\n[oslo_middleware]\nhttp_basic_auth_user_file = {users}"
    with ServerProcess(tmp_path, ini) as server:
        for header in (theirs, f"{theirs}] forged"):
            headers = {"X-OpenStack-Request-ID": header, "Authorization": "Basic dTpw"}
            ours = server._send("GET", "/v2.0/ports", None, headers)[2]["x-openstack-request-id"]
            (line,) = [line for line in server.log.read_text().splitlines() if ours in line]
            assert (f"[{theirs} {ours}]" if header == theirs else f"[{ours}]") in line
            assert line.endswith("client='127.0.0.1' user='u' project='fake_project_id'")


def test_the_folder_of_the_metrics_goes_with_the_server(tmp_path):
    with ServerProcess(tmp_path) as server:
        held = [link.readlink() for link in Path(f"/proc/{server.process.pid}/fd").iterdir()]
        (folder,) = [path for path in held if "ml2core-metrics" in path.name]
        assert any(folder.iterdir())
        server.process.terminate()
        server.process.wait(30)
    assert not folder.exists()
