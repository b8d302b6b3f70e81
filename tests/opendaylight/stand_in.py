"""OpenDaylight's Neutron northbound API, as the source of opendaylight/neutron describes it.

It shares no code with the driver. It is stricter than the real server about what a body may hold.
"""

import base64
import contextlib
import copy
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote

PASSWORD = "s3cret-of-odl"
AUTHORIZATION = "Basic " + base64.b64encode(f"admin:{PASSWORD}".encode()).decode()
MARKER = "bd8db3a8-2b30-4083-a8b3-b3fd46401142"
NORTHBOUND = "/controller/nb/v2/neutron/"
OPERATIONAL = "/restconf/operational/neutron:neutron/"
#: Each path, with the keys of one resource and of a list.
PATHS = {
    "networks": ("network", "networks"),
    "subnets": ("subnet", "subnets"),
    "ports": ("port", "ports"),
    "routers": ("router", "routers"),
    "floatingips": ("floatingip", "floatingips"),
    "trunks": ("trunk", "trunks"),
    "security-groups": ("security_group", "security_groups"),
    "security-group-rules": ("security_group_rule", "security_group_rules"),
    "qos/policies": ("policy", "policies"),
}
_NEEDS = {
    "networks": {"qos_policy_id": "qos/policies"},
    "security-group-rules": dict.fromkeys(
        ("security_group_id", "remote_group_id"), "security-groups"
    ),
}
_FIXED = ("id", "tenant_id", "project_id", "network_id", "ip_version", "cidr")

HOST_CONFIG = {
    "allowed_network_types": ["local", "flat", "vlan", "vxlan", "gre"],
    "bridge_mappings": {"physnet1": "br-ex"},
    "supported_vnic_types": [{"vnic_type": "normal", "vif_type": "ovs", "vif_details": {}}],
}


class StandIn(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.lock = threading.RLock()
        self.wipe()
        #: Each host's configuration, as text.
        self.hosts = {}
        self.reports_port_status = False
        self.active_ports = set()
        #: The method, the path and the status of each request that was carried out.
        self.log = []
        #: Given the method and path. It returns None, "down", "lost reply" or a status.
        self.trouble = lambda method, path: None
        self.ini = (
            f"[ml2_odl]\nurl = http://127.0.0.1:{self.server_port}{NORTHBOUND.rstrip('/')}\n"
            f"username = admin\npassword = {PASSWORD}\n"
        )
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def wipe(self):
        with self.lock:
            self.store = {path: {} for path in PATHS}

    def add_host(self, host, **changes):
        self.hosts[host] = json.dumps(HOST_CONFIG | changes)

    @contextlib.contextmanager
    def failing(self, how):
        usual, self.trouble = self.trouble, lambda method, path: how
        try:
            yield
        finally:
            self.trouble = usual

    def answer(self, method, path, body):
        with self.lock:
            if path.startswith(OPERATIONAL):
                status, reply = self._operational(path.removeprefix(OPERATIONAL).split("/"))
            else:
                status, reply = self._northbound(method, path.removeprefix(NORTHBOUND), body)
            self.log.append((method, path.removeprefix(NORTHBOUND), status))
            return status, copy.copy(reply)

    def _operational(self, words):
        hosts = [
            {"host-id": host, "host-type": "ODL L2", "config": config}
            for host, config in self.hosts.items()
        ]
        match list(map(unquote, words)):
            case ["hostconfigs"] if hosts:
                return 200, {"hostconfigs": {"hostconfig": hosts}}
            case ["hostconfigs", "hostconfig", host, "ODL L2"] if host in self.hosts:
                return 200, {"hostconfig": [each for each in hosts if each["host-id"] == host]}
            case ["neutron:features"] if self.reports_port_status:
                feature = {"service-provider-feature": "neutron-extensions:operational-port-status"}
                return 200, {"features": {"feature": [feature]}}
            case ["ports", "port", port_id] if port_id in self.active_ports:
                return 200, {"port": [{"uuid": port_id, "status": "ACTIVE"}]}
        return 404, None

    def _northbound(self, method, target, body):
        path, _, key = (target, "", "") if target in PATHS else target.rpartition("/")
        if path not in PATHS:
            return 404, None
        (one, many), table = PATHS[path], self.store[path]
        if key and key not in table:
            return 404, None
        if method == "GET":
            return 200, {one: table[key]} if key else {many: list(table.values())}
        if method == "DELETE":
            del table[key]
            return 204, None
        item = body.get(one)
        if not isinstance(item, dict) or not _is_well_formed(method, path, item):
            return 400, None
        if method == "POST" and item["id"] in table:
            return 409, None
        if key and table[key].get("revision_number", 0) > item.get("revision_number", 0):
            return 200, None
        for name, needed in _NEEDS.get(path, {}).items():
            if item.get(name) and item[name] not in self.store[needed]:
                return 442, body
        fixed = {name: value for name, value in table.get(key, {}).items() if name in _FIXED}
        table[key or item["id"]] = item | fixed
        return (200 if key else 201), {one: item | fixed}


def _is_well_formed(method, path, item):
    if method == "POST" and not item.get("tenant_id") and path == "ports":
        return False
    if path == "ports":
        groups = all(isinstance(each, dict) for each in item["security_groups"])
        return groups and isinstance(item["binding:profile"], str) and "status" not in item
    if path == "security-group-rules":
        protocol = item["protocol"]
        return protocol in (None, "tcp", "udp", "icmp", "icmpv6") or str(protocol).isdigit()
    return True


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    wbufsize = -1
    disable_nagle_algorithm = True

    def do_GET(self):
        data = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        trouble = self.server.trouble(self.command, self.path)
        if isinstance(trouble, int):
            # As a servlet container's error page may.
            self._send(trouble, {"request": dict(self.headers), "password": PASSWORD})
        elif self.headers["Authorization"] != AUTHORIZATION:
            self._send(401, None)
        elif trouble == "down":
            self.close_connection = True
        else:
            answer = self.server.answer(self.command, self.path, json.loads(data or "{}"))
            self.close_connection = trouble == "lost reply"
            if not self.close_connection:
                self._send(*answer)

    do_POST = do_PUT = do_DELETE = do_GET

    def _send(self, status, body):
        data = b"" if body is None else json.dumps(body).encode()
        self.send_response_only(status)
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *_):
        pass
