"""The L3 agent with real namespaces, and no L2 agent."""

import contextlib
import queue

import pytest

from ml2core.agent.l3 import L3AgentExtension
from ml2core.agent.l3.agent import L3Agent
from ml2core.agent.l3.router import Router
from ml2core.api.commands import Commands
from ml2core.testing.machines import Machine
from tests.processes import eventually
from tests.services.routing import Site

pytestmark = [pytest.mark.packets, pytest.mark.parametrize("database", ["sqlite"], indirect=True)]


class Witness(L3AgentExtension):
    def initialize(self, connection, driver_type):
        self.heard = queue.Queue()

    def add_router(self, context, data):
        self._note("add", data)

    def delete_router(self, context, data):
        self._note("delete", data)

    def _note(self, event, data):
        [info] = self.agent_api.get_routers_in_project(data["project_id"])
        assert info == self.agent_api.get_router_info(data["id"])
        links = self.agent_api.execute(data["id"], "ip", "-brief", "link", "show", "up")
        self.heard.put((event, data["name"], info.ns_name, links.count("@")))


@pytest.fixture
def site(start):
    """The server has no firewall plugin, though the agent has the extension."""
    return Site(start("[DEFAULT]\nservice_plugins = router", background=True))


@pytest.fixture
def running(site, load, install, tmp_path):
    install({"ml2core.agent.l3.extensions": [Witness]})
    ini = f"[DEFAULT]\nhost = h1\nstate_path = {tmp_path}\nextension_drivers = firewall,witness"

    @contextlib.contextmanager
    def running():
        agent = L3Agent(load(ini), site.cloud.core.bus, host)
        agent.start()
        try:
            yield lambda: agent.extensions["witness"].obj.heard.get(timeout=30)
        finally:
            agent.stop()

    with contextlib.ExitStack() as cleanup:
        host = Machine(cleanup).commands
        yield running
        for folder in tmp_path.glob("routers/*"):
            Router(host, folder).remove()


@pytest.mark.parametrize("agent_is_up", [True, False])
def test_an_extension_can_look_a_router_up_while_it_is_deleted(site, running, agent_is_up):
    router = site.cloud.update("router", site.router(), name="edge")
    namespace = f"qrouter-{router['id']}"

    def delete():
        site.remove(router, subnet_id=site.subnet["id"])
        site.cloud.delete("router", router)

    with running() as heard:
        assert heard() == ("add", "edge", namespace, 2)
        if agent_is_up:
            delete()
            assert heard()[:3] == ("delete", "edge", namespace)
    if not agent_is_up:
        delete()
        with running() as heard:
            assert heard() == ("delete", "edge", namespace, 2)
            eventually(lambda: namespace not in Commands().run("ip", "netns"))
