"""What the benchmarks share: a timing client, and readings of a server's processes."""

import http.client
import os
import socket
import time
from pathlib import Path
from urllib.parse import urlsplit

from ml2core.testing import ApiClient


class TimingClient(ApiClient):
    """One kept-alive connection. `seconds` is the last request's, first byte to last."""

    def __init__(self, url):
        self._connection = http.client.HTTPConnection(urlsplit(url).netloc, timeout=900)
        self.seconds = 0.0

    def _send(self, method, target, data, headers):
        if self._connection.sock is None:
            self._connection.connect()
            self._connection.sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        started = time.perf_counter()
        self._connection.request(method, target, data, {"Content-Type": "application/json"})
        reply = self._connection.getresponse()
        body = reply.read()
        self.seconds = time.perf_counter() - started
        return reply.status, body, {"content-type": "json"}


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
