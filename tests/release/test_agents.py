"""A rolling upgrade on a real broker: each release's L2 agent meets the other's server."""

import contextlib
import json
import os
import subprocess

import pytest

from ml2core.api.datapath import tap_name
from tests.processes import ML2, ServerProcess, eventually, install

pytestmark = [pytest.mark.external, pytest.mark.rabbitmq]

DATAPATH = """
import json, os
from pathlib import Path
from ml2core.api.datapath import Datapath

HOME = Path(os.environ["HOST_FOLDER"])

class Files(Datapath):
    # A machine runs only one agent of a type.
    agent_type = {"h1": "Linux bridge agent", "h2": "Open vSwitch agent"}[HOME.name]
    vif_types, features = ("bridge", "ovs"), {"sources", "rules"}

    def configurations(self):
        return {"tunnel_types": ["vxlan"], "tunneling_ip": "198.51.100." + HOME.name[1:]}

    def devices(self):
        return {each.name: 1 for each in HOME.glob("tap*")}

    def apply(self, wanted):
        rules = [rule for port in wanted.ports for rule in port.rules if rule.ports == (22, 22)]
        remotes = [each for table in wanted.forwarding.values() for each in table.remotes]
        state = {
            "allowed": sorted({str(each[0]) for rule in rules for each in rule.remotes}),
            "peers": sorted(str(each.address) for each in remotes),
        }
        (HOME / "next").write_text(json.dumps(state))
        (HOME / "next").rename(HOME / "state")
        return {}
"""


class Host:
    """An agent that only messages keep up to date, with files for devices."""

    def __init__(self, cleanup, folder, command, ini):
        self.name, self._folder, self.log = folder.name, folder, folder / "log"
        install(folder, "acme", DATAPATH, "[ml2core.agent.datapaths]\nfiles = acme:Files")
        (folder / "ini").write_text(
            f"{ini}host = {self.name}\n[agent]\ndatapath = files\npolling_interval = 0.2\n"
            "report_interval = 2\nresync_interval = 3600\n"
        )
        process = subprocess.Popen(
            [command, "agent", "l2", "--config-file", folder / "ini"],
            env=os.environ | dict.fromkeys(("PYTHONPATH", "HOST_FOLDER"), str(folder)),
            stdout=(log := cleanup.enter_context(self.log.open("w"))),
            stderr=log,
        )
        cleanup.callback(process.wait)
        cleanup.callback(process.kill)

    def plug(self, server, network, group, address):
        eventually(lambda: server.search("agent", f"host={self.name}"), 90)
        own = {"fixed_ips": [{"ip_address": address}], "security_groups": [group]}
        port = server.port(network, own, host=self.name)
        (self._folder / tap_name(port["id"])).touch()
        return port

    def state(self):
        path = self._folder / "state"
        return json.loads(path.read_text()) if path.exists() else None

    def comes_to(self, allowed, peers):
        wanted = {"allowed": allowed, "peers": peers}
        eventually(lambda: self.state() == wanted, 90)


@pytest.mark.skipif(os.geteuid() != 0, reason="an agent starts only as root")
def test_agents_of_both_releases_follow_todays_server(release, rabbitmq, tmp_path):
    bus = f"[DEFAULT]\ntransport_url = {rabbitmq.url}\ncontrol_exchange = rolling\n"
    ini = f"{bus}api_workers = 1\n[ml2]\nmechanism_drivers = linuxbridge,openvswitch,l2population"
    a, b, c, d = (f"10.0.0.{n}" for n in range(11, 15))
    with contextlib.ExitStack() as cleanup:
        server = cleanup.enter_context(ServerProcess(tmp_path, ini, release / "bin/ml2"))
        old = Host(cleanup, tmp_path / "h1", release / "bin/ml2", bus)
        new = Host(cleanup, tmp_path / "h2", ML2, bus)
        server.subnet(network := server.network(), "10.0.0.0/24")
        group = server.call("POST", "security-groups", {"security_group": {}})["id"]
        rule = {"security_group_id": group, "remote_group_id": group, "direction": "ingress"}
        rule |= {"protocol": "tcp", "port_range_min": 22, "port_range_max": 22}
        rule = server.call("POST", "security-group-rules", {"security_group_rule": rule})
        old.plug(server, network, group, a)
        new.plug(server, network, group, b)
        old.comes_to([a, b], [])
        eventually(lambda: "The server is older than this agent" in new.log.read_text(), 90)
        assert new.state() is None

        server.kill()
        server = ServerProcess(tmp_path, ini)
        assert server.ml2("db", "upgrade").returncode == 0
        cleanup.enter_context(server)
        old.comes_to([a, b], [b])
        new.comes_to([a, b], [a])

        ports = old.plug(server, network, group, c), new.plug(server, network, group, d)
        old.comes_to([a, b, c, d], [b, d])
        new.comes_to([a, b, c, d], [a, c])
        for port in ports:
            server.delete("port", port)
        server.call("DELETE", f"security-group-rules/{rule['id']}")
        old.comes_to([], [b])
        new.comes_to([], [a])
