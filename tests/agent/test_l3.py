"""The L3 agent with real namespaces, and no L2 agent."""

import contextlib
import queue
from ipaddress import ip_network

import pytest

from ml2core.agent.l3 import L3AgentExtension
from ml2core.agent.l3.agent import L3Agent
from ml2core.agent.l3.router import Router
from ml2core.api import RequestContext
from ml2core.api.commands import Commands
from ml2core.testing.machines import Machine
from tests.processes import eventually
from tests.services.routing import Fwaas, Site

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
def site(start, request):
    """By default the server has no firewall plugin, though the agent has the extension."""
    plugins = getattr(request, "param", "router")
    return Site(start(f"[DEFAULT]\nservice_plugins = {plugins}", background=True))


@pytest.fixture
def running(site, load, install, tmp_path):
    install({"ml2core.agent.l3.extensions": [Witness]})
    ini = f"[DEFAULT]\nhost = h1\nstate_path = {tmp_path}\nextension_drivers = firewall,witness"

    @contextlib.contextmanager
    def running():
        agent = L3Agent(load(ini), site.cloud.core.bus, host)
        agent.start()
        try:
            yield agent, lambda: agent.extensions["witness"].obj.heard.get(timeout=30)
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

    with running() as (_, heard):
        assert heard() == ("add", "edge", namespace, 2)
        if agent_is_up:
            delete()
            assert heard()[:3] == ("delete", "edge", namespace)
    if not agent_is_up:
        delete()
        with running() as (_, heard):
            assert heard() == ("delete", "edge", namespace, 2)
            eventually(lambda: namespace not in Commands().run("ip", "netns"))


def test_a_route_that_the_kernel_refuses_does_not_hide_the_router(site, running):
    nexthop = str(ip_network(site.subnet["cidr"]).broadcast_address)
    routes = [{"destination": "10.99.0.0/16", "nexthop": nexthop}]
    site.cloud.update("router", site.router(), routes=routes)
    with running() as (_, heard):
        assert heard()[0] == "add"


@pytest.mark.parametrize("site", ["router,firewall"], indirect=True)
@pytest.mark.parametrize("is_deleted", [True, False])
def test_a_deleted_interface_keeps_its_firewall_until_it_is_unplugged(site, running, is_deleted):
    router, fw = site.router(), Fwaas(site.cloud)
    [port] = (p for p in site.cloud.search("port") if p["device_owner"].endswith("interface"))
    group = fw.make("group", ports=[port["id"]])
    inside = Commands(f"qrouter-{router['id']}")
    with running() as (agent, heard):
        heard()
        # The firewall hears of the change before the agent does.
        agent.learn = lambda work: None
        if is_deleted:
            site.remove(router, port_id=port["id"])
        else:
            fw.put("group", group, ports=[])
        agent.extensions.call("update_router", RequestContext(), router)["firewall"].result(30)
        assert ("firewall-qr-" in inside.run("nft", "list", "tables")) == is_deleted


@pytest.mark.parametrize("site", ["router,firewall"], indirect=True)
def test_the_last_known_rules_are_put_back_while_the_server_is_away(site, running):
    router = site.router()
    [port] = (p for p in site.cloud.search("port") if p["device_owner"].endswith("interface"))
    Fwaas(site.cloud).make("group", ports=[port["id"]])
    inside = Commands(f"qrouter-{router['id']}")
    table = ("table", "inet", f"firewall-qr-{port['id'][:11]}")

    def unanswered(*_):
        raise TimeoutError

    with running() as (agent, heard):
        heard()
        before = inside.run("nft", "list", *table)
        agent.extensions["firewall"].obj.resources.bulk_pull = unanswered
        pull = agent.extensions.call("update_router", RequestContext(), router)["firewall"]
        assert pull.exception(30)
        inside.run("nft", "delete", *table)
        _, may_open = agent.extensions.guard_ports(RequestContext(), router)
        assert (inside.run("nft", "list", *table), may_open) == (before, False)
