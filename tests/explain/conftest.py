import json
import types

import pytest
from oslo_config import cfg

from ml2core import logs
from ml2core.api import constants
from ml2core.cli.main import main
from ml2core.explain import Question, answer
from ml2core.inventory import Inventory
from ml2core.testing import Cloud

INI = """
[DEFAULT]
service_plugins = router,port_forwarding,firewall,trunk
[ml2_type_flat]
flat_networks = *
"""


class Scene:
    """Two networks behind a router with a gateway, and fake agents that wire every port."""

    def __init__(self, cloud):
        self.cloud = cloud
        self.agents = {host: cloud.agent(host) for host in ("h1", "h2")}
        self.l3 = cloud.agent("h1", constants.AGENT_TYPE_L3, extensions=["firewall"])
        self.public = cloud.network({"router:external": True}, name="public")
        pool = [{"start": "203.0.113.10", "end": "203.0.113.99"}]
        cloud.subnet(self.public, "203.0.113.0/24", enable_dhcp=False, allocation_pools=pool)
        info = {"network_id": self.public["id"]}
        self.router = cloud.create("router", name="r1", external_gateway_info=info)
        self.red, self.blue = (
            self.network("red", "10.0.1.0/24"),
            self.network("blue", "10.0.2.0/24"),
        )
        self.interfaces = [self.attach(each) for each in (self.red, self.blue)]
        self.web, self.db = self.vm("web", self.red), self.vm("db", self.blue, "h2")

    def network(self, name, cidr, **more):
        network = self.cloud.network(name=name, **more)
        self.cloud.subnet(network, cidr, **more)
        return self.cloud.show("network", network)

    def attach(self, network):
        path = f"routers/{self.router['id']}/add_router_interface"
        return self.cloud.request("PUT", path, {"subnet_id": network["subnets"][0]}).body["port_id"]

    def vm(self, name, network, host="h1", **more):
        port = self.cloud.port(network, host=host, name=name, **more)
        self.wire()
        return port

    def wire(self):
        for port in self.cloud.search("port", "status=DOWN"):
            if agent := self.agents.get(port["binding:host_id"]):
                agent.port_up(port)
        self.cloud.drain()

    def guard(self, **more):
        body = {"firewall_group": {"name": "wall", "ports": [self.interfaces[1]], **more}}
        return self.cloud.call("POST", "fwaas/firewall_groups", body)

    def ask(self, source, target, *protocol_and_port, **more):
        question = Question(source, target, *protocol_and_port, **more)
        return answer(Inventory(self.cloud._server.plugin), question)


@pytest.fixture
def build(tmp_path):
    clouds = []

    def build(ini="", **drivers):
        clouds.append(Cloud(tmp_path, INI + ini, drivers=drivers))
        return Scene(clouds[-1])

    yield build
    for cloud in clouds:
        cloud.close()


@pytest.fixture
def scene(build):
    return build()


@pytest.fixture
def ml2(tmp_path, capsys, monkeypatch):
    """Runs `ml2 explain` in this process, on the scene's database."""
    monkeypatch.setattr(logs, "setup", lambda *_, **__: None)

    def ml2(*words):
        monkeypatch.setattr(cfg, "CONF", cfg.ConfigOpts())
        files = [f"--config-file={each}" for each in sorted(tmp_path.glob("etc-*/*.ini"))]
        try:
            status = main(["explain", *map(str, words), *files])
        except SystemExit as usage:
            status = usage.code
        out, error = capsys.readouterr()
        found = json.loads(out) if "--json" in words and not status else None
        return types.SimpleNamespace(status=status, text=out + error, json=found)

    return ml2
