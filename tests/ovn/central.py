"""Real OVN databases, and ovn-northd if wanted. Chassis are rows that a test writes itself."""

import json
import os
import shutil
import socket
import subprocess
import tempfile
import time
from pathlib import Path

from tests.processes import eventually

SCHEMAS = "/usr/share/ovn/ovn-{}.ovsschema"
NAMES = {"nb": "OVN_Northbound", "sb": "OVN_Southbound"}


def environment(folder):
    places = (f"{prefix}_{place}DIR" for prefix in ("OVS", "OVN") for place in ("RUN", "LOG", "DB"))
    return os.environ | dict.fromkeys(places, str(folder))


def plain(value):
    """A map as a dict, a set as a sorted list, and a reference as its UUID."""
    if not isinstance(value, list):
        return value
    form, content = value
    return {"map": dict, "uuid": str}.get(form, lambda items: sorted(map(plain, items)))(content)


def listed(value):
    """The server writes a set of one as that one."""
    return value if isinstance(value, list) else [value]


class Server:
    """One ovsdb-server. The tests reach it by its unix socket, whatever the driver does."""

    def __init__(self, folder, side, stem=None, arguments=()):
        self.folder, self.side, self.arguments = folder, side, arguments
        self.file = folder / f"{stem or side}.db"
        self.path = self.file.with_suffix(".sock")
        self.remote = f"unix:{self.path}"
        self.process = None

    def create(self):
        self.file.unlink(missing_ok=True)
        self.tool("create", self.file, SCHEMAS.format(self.side))
        self.start()
        self.transact({"op": "insert", "table": f"{self.side.upper()}_Global", "row": {}})

    def tool(self, *arguments):
        subprocess.run(["ovsdb-tool", *arguments], check=True, env=environment(self.folder))

    def start(self):
        if self.file.stat().st_size > 300_000:
            self.tool("compact", self.file)
        self.path.unlink(missing_ok=True)
        command = ["ovsdb-server", self.file, f"--remote=p{self.remote}", "-vconsole:off"]
        self.process = subprocess.Popen([*command, *self.arguments], env=environment(self.folder))
        deadline = time.monotonic() + 30
        while not self.is_listening():
            assert self.is_running and time.monotonic() < deadline, "ovsdb-server did not start"
            time.sleep(0.002)

    @property
    def is_running(self):
        return self.process.poll() is None

    def is_listening(self):
        with socket.socket(socket.AF_UNIX) as connection:
            return connection.connect_ex(str(self.path)) == 0

    def stop(self):
        if self.process:
            self.process.kill()
            self.process.wait()

    def transact(self, *operations, database=None):
        params = [database or NAMES[self.side], *operations]
        with socket.socket(socket.AF_UNIX) as connection:
            connection.connect(str(self.path))
            connection.sendall(
                json.dumps({"id": 0, "method": "transact", "params": params}).encode()
            )
            data = b""
            while True:
                data += (more := connection.recv(1 << 20))
                assert more, "the server has closed the connection"
                try:
                    results = json.loads(data)["result"]
                    break
                except ValueError:
                    continue
        assert results and not any(each and "error" in each for each in results), data
        return results

    def tables(self, *names):
        results = self.transact(*({"op": "select", "table": name, "where": []} for name in names))
        return {
            name: [{column: plain(value) for column, value in row.items()} for row in each["rows"]]
            for name, each in zip(names, results, strict=True)
        }

    def rows(self, table, **equal):
        return [r for r in self.tables(table)[table] if all(r[k] == v for k, v in equal.items())]

    def row(self, table, **equal):
        [only] = self.rows(table, **equal)
        return only

    def ctl(self, *arguments):
        """As an operator does."""
        command = [f"ovn-{self.side}ctl", f"--db={self.remote}", "--no-leader-only", *arguments]
        done = subprocess.run(command, capture_output=True, text=True, env=environment(self.folder))
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()


class Central:
    def __init__(self):
        assert shutil.which("ovn-northd"), "install Debian's ovn-central"
        # Not pytest's folder, which is too long for a socket's address.
        self.folder = Path(tempfile.mkdtemp(prefix="ovn-"))
        self.nb, self.sb = Server(self.folder, "nb"), Server(self.folder, "sb")
        self.servers, self.northd = [self.nb, self.sb], None
        self.ini = (
            f"[ovn]\novn_nb_connection={self.nb.remote}\novn_sb_connection={self.sb.remote}\n"
        )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in filter(None, [self.northd, *(each.process for each in self.servers)]):
            process.kill()
            process.wait()
        shutil.rmtree(self.folder)

    def create(self):
        self.nb.create()
        self.sb.create()

    def start_northd(self):
        databases = f"--ovnnb-db={self.nb.remote}", f"--ovnsb-db={self.sb.remote}"
        command = ["ovn-northd", *databases, "--log-file", "-vconsole:off"]
        self.northd = subprocess.Popen(command, env=environment(self.folder))

    def add_chassis(self, host, *, gateway=False, networks=("physnet1",), name=None, **config):
        """It has echoed every nb_cfg to come, until `echo` says otherwise."""
        name = name or f"chassis-{host}"
        config["ovn-bridge-mappings"] = ",".join(f"{each}:br-{each}" for each in networks)
        config["ovn-cms-options"] = "enable-chassis-as-gw" if gateway else ""
        encap = {"type": "geneve", "ip": name, "chassis_name": name}
        chassis = {"name": name, "hostname": host, "other_config": ["map", [*config.items()]]}
        chassis["encaps"] = ["named-uuid", "encap"]
        private = {"name": name, "chassis": ["named-uuid", "chassis"], "nb_cfg": 10**9}
        self.sb.transact(
            {"op": "insert", "table": "Encap", "row": encap, "uuid-name": "encap"},
            {"op": "insert", "table": "Chassis", "row": chassis, "uuid-name": "chassis"},
            {"op": "insert", "table": "Chassis_Private", "row": private},
        )

    def echo(self, host, number):
        self.sb.ctl("set", "Chassis_Private", f"chassis-{host}", f"nb_cfg={number}")

    def plug(self, port, host):
        """What ovn-controller writes when it has wired a port."""
        eventually(lambda: self.sb.rows("Port_Binding", logical_port=port["id"]))
        chassis = self.sb.row("Chassis", hostname=host)["_uuid"]
        self.sb.ctl("set", "Port_Binding", port["id"], f"chassis={chassis}", "up=true")

    def unplug(self, port):
        self.sb.ctl("set", "Port_Binding", port["id"], "chassis=[]", "up=false")

    def trace(self, network, flow):
        """What OVN's own compiled flows do with a packet."""
        self.nb.ctl("--wait=sb", "sync")
        command = ["ovn-trace", f"--db={self.sb.remote}", "--minimal", "--no-friendly-names"]
        done = subprocess.run(
            [*command, "--ct=new", "--ct=new", "--ct=new", f"neutron-{network['id']}", flow],
            capture_output=True,
            text=True,
            check=True,
        )
        # It parses every flow, and complains of one that ovn-controller would reject.
        assert "pars" not in done.stderr, done.stderr
        return done.stdout

    def snapshot(self):
        """Every row that the driver may write, with its version, so any write shows."""
        return {
            table: sorted(rows, key=lambda row: row["_uuid"])
            for table, rows in self.nb.tables(*WRITTEN).items()
        }

    def contents(self):
        """The same without the versions."""
        return {
            table: [{c: v for c, v in row.items() if c != "_version"} for row in rows]
            for table, rows in self.snapshot().items()
        }


WRITTEN = (
    *("Logical_Switch", "Logical_Switch_Port", "DHCP_Options", "DNS", "QoS", "Port_Group", "ACL"),
    *("Address_Set", "Logical_Router", "Logical_Router_Port", "Logical_Router_Static_Route"),
    *("NAT", "Load_Balancer", "HA_Chassis_Group", "HA_Chassis"),
)
