"""The real Placement service on loopback, behind a proxy that records and can interfere."""

import contextlib
import http.client
import http.server
import json
import os
import socket
import subprocess
import threading
import uuid

from tests.environments import from_pypi

PACKAGES = ["openstack-placement==16.0.0", "gunicorn>=27"]
_HEADERS = {
    "X-Auth-Token": "admin",
    "OpenStack-API-Version": "placement 1.39",
    "Content-Type": "application/json",
}
_CONFIG = """
[api]
auth_strategy = noauth2
[placement_database]
connection = sqlite:///{folder}/placement.db
sqlite_synchronous = false
sync_on_startup = true
"""


@contextlib.contextmanager
def running(folder):
    """Yields its port."""
    programs = from_pypi(*PACKAGES) / "bin"
    (folder / "placement.conf").write_text(_CONFIG.format(folder=folder))
    with socket.create_server(("127.0.0.1", 0)) as listener, (folder / "log").open("w") as log:
        port, descriptor = listener.getsockname()[1], listener.fileno()
        options = [f"--bind=fd://{descriptor}", "--timeout=120", "--no-control-socket"]
        process = subprocess.Popen(
            [programs / "gunicorn", *options, "placement.wsgi.api"],
            env=os.environ | {"OS_PLACEMENT_CONFIG_DIR": str(folder)},
            pass_fds=[descriptor],
            stdout=log,
            stderr=log,
        )
    try:
        assert _send(port, "GET", "/resource_providers", None, _HEADERS)[0] == 200
        yield port
    finally:
        process.terminate()
        process.wait()


def _send(port, method, path, data, headers):
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port, timeout=120)) as link:
        link.request(method, path, data, headers)
        reply = link.getresponse()
        return reply.status, reply.read()


class Placement:
    """The test's own calls go straight to the service; the server's pass through the proxy."""

    def __init__(self, port):
        self._port = port
        #: The method and path of each of the server's requests.
        self.requests = []
        #: Called with the same two before a request is passed on.
        self.before = lambda method, path: None
        #: And before its answer is. If it raises, the answer is lost.
        self.after = lambda method, path: None
        self._proxy_port = 0
        self._proxy = None

    @property
    def ini(self):
        return (
            "[DEFAULT]\nservice_plugins = placement\n[placement]\nauth_type = admin_token\n"
            f"token = admin\nendpoint = http://127.0.0.1:{self._proxy_port}\n"
        )

    def start(self):
        self._proxy = http.server.ThreadingHTTPServer(("127.0.0.1", self._proxy_port), _Proxy)
        self._proxy.placement, self._proxy_port = self, self._proxy.server_port
        threading.Thread(target=self._proxy.serve_forever, args=[0.02], daemon=True).start()

    def stop(self):
        self._proxy.shutdown()
        self._proxy.server_close()

    def take_writes(self):
        """Those among the requests so far, which must not be none."""
        requests, self.requests = self.requests, []
        assert requests, "no sync has happened"
        return [request for request in requests if request[0] != "GET"]

    def call(self, method, path, body=None):
        status, raw = _send(self._port, method, path, body and json.dumps(body), _HEADERS)
        assert status < 300, raw
        return raw and json.loads(raw)

    def add_hypervisor(self, name):
        return self.call("POST", "/resource_providers", {"name": name})["uuid"]

    def providers(self):
        listed = self.call("GET", "/resource_providers")["resource_providers"]
        return {provider["name"]: provider for provider in listed}

    def read(self, name, part):
        return self.call("GET", f"/resource_providers/{self.providers()[name]['uuid']}/{part}")[
            part
        ]

    def totals(self, name):
        return {key: each["total"] for key, each in self.read(name, "inventories").items()}

    def edit(self, name, part, edit):
        path = f"/resource_providers/{self.providers()[name]['uuid']}/{part}"
        read = self.call("GET", path)
        self.call("PUT", path, read | {part: edit(read[part])})

    def allocate(self, name, resources):
        """Returns the allocation's path."""
        path = f"/allocations/{uuid.uuid4()}"
        owner = {"project_id": "p", "user_id": "u", "consumer_type": "INSTANCE"}
        allocations = {self.providers()[name]["uuid"]: {"resources": resources}}
        self.call("PUT", path, owner | {"consumer_generation": None, "allocations": allocations})
        return path

    def empty(self):
        # A child's name is its parent's and more.
        for _, provider in sorted(self.providers().items(), key=lambda item: -len(item[0])):
            path = f"/resource_providers/{provider['uuid']}"
            for consumer in self.call("GET", f"{path}/allocations")["allocations"]:
                self.call("DELETE", f"/allocations/{consumer}")
            self.call("DELETE", path)


class _Proxy(http.server.BaseHTTPRequestHandler):
    def forward(self):
        placement = self.server.placement
        data = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        placement.requests.append((self.command, self.path))
        placement.before(self.command, self.path)
        status, raw = _send(placement._port, self.command, self.path, data, dict(self.headers))
        placement.after(self.command, self.path)
        self.send_response(status)
        self.send_header("Content-Length", str(len(raw)))
        self.end_headers()
        self.wfile.write(raw)

    do_GET = do_PUT = do_POST = do_DELETE = forward

    def log_message(self, *_):
        pass
