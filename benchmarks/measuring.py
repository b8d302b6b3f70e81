"""What the benchmarks share: a timing client, scratch databases, and readings of processes."""

import contextlib
import os
import statistics
import tempfile
import time
from http.client import HTTPConnection, HTTPSConnection
from pathlib import Path
from urllib.parse import urlsplit

from ml2core.testing import ApiClient
from tests.databases import MariaDB, PostgreSQL

SERVERS = {"mariadb": MariaDB, "postgresql": PostgreSQL}


class TimingClient(ApiClient):
    """One kept-alive connection. `seconds` is the last request's, first byte to last."""

    def __init__(self, url, token=None):
        parts = urlsplit(url)
        kind = HTTPSConnection if parts.scheme == "https" else HTTPConnection
        self._connection = kind(parts.netloc, timeout=900)
        self._prefix = parts.path.rstrip("/").removesuffix("/v2.0")
        self._headers = {"Content-Type": "application/json"}
        if token:
            self._headers["X-Auth-Token"] = token
        self._ended = self.seconds = 0.0

    def close(self):
        self._connection.close()

    def _send(self, method, target, data, headers):
        # A server may have dropped a connection that was idle while the other had its turn.
        if self._connection.sock is None or time.perf_counter() - self._ended > 1:
            self._connection.close()
            self._connection.connect()
        started = time.perf_counter()
        self._connection.request(method, self._prefix + target, data, self._headers)
        reply = self._connection.getresponse()
        body = reply.read()
        self._ended = time.perf_counter()
        self.seconds = self._ended - started
        return reply.status, body, {"content-type": reply.getheader("Content-Type", "")}


def milliseconds(step):
    started = time.perf_counter()
    step()
    return (time.perf_counter() - started) * 1000


def median_ms(step, times):
    return statistics.median(milliseconds(step) for _ in range(times))


@contextlib.contextmanager
def scratch(database="sqlite"):
    """Yields a folder, and the ini text for an empty database whose commits skip the disk."""
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
        url = f"sqlite:///{folder}/ml2core.db"
        if database in SERVERS:
            url = stack.enter_context(SERVERS[database]()).url
        yield Path(folder), f"[database]\nconnection = {url}\nsqlite_synchronous = false\n"


def processes(server):
    pid = server.process.pid
    return [pid, *Path(f"/proc/{pid}/task/{pid}/children").read_text().split()]


def cpu_seconds(server):
    stats = (
        Path(f"/proc/{pid}/stat").read_text().split(")")[-1].split() for pid in processes(server)
    )
    return sum(int(fields[11]) + int(fields[12]) for fields in stats) / os.sysconf("SC_CLK_TCK")


def worker_megabytes(server, field="VmRSS"):
    """Resident now; with VmHWM, at the peak."""
    status = Path(f"/proc/{processes(server)[-1]}/status").read_text()
    return int(status.split(f"{field}:")[1].split()[0]) / 1024
