"""The L3 agent with real namespaces, and no L2 agent."""

import contextlib
import queue
from ipaddress import ip_network

import pytest

from ml2core.agent.l3 import L3AgentExtension
from ml2core.agent.l3.agent import L3Agent
from ml2core.agent.l3.router import Router
from ml2core.api import RequestContext, ServiceUnavailable
from ml2core.api.commands import Commands
from ml2core.api.datapath import tap_name
from ml2core.rpc.feeds import Follower
from ml2core.services.firewall.feed import PortGroups
from ml2core.testing import frames
from ml2core.testing.machines import Machine, received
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
def host():
    with contextlib.ExitStack() as cleanup:
        yield Machine(cleanup)


@pytest.fixture
def running(site, host, load, install, tmp_path):
    install({"ml2core.agent.l3.extensions": [Witness]})
    ini = f"[DEFAULT]\nhost = h1\nstate_path = {tmp_path}\nextension_drivers = "

    @contextlib.contextmanager
    def running(extensions="firewall,witness"):
        agent = L3Agent(load(ini + extensions), site.cloud.core.bus, host.commands)
        agent.start()
        try:
            yield agent, lambda: agent.extensions["witness"].obj.heard.get(timeout=30)
        finally:
            agent.stop()

    yield running
    for folder in tmp_path.glob("routers/*"):
        Router(host.commands, folder).remove()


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
        feeds, name = agent.extensions["firewall"].obj.feeds, ("firewall", port["id"])
        eventually(lambda: not feeds.follow([name])[name].get("groups"))
        agent.extensions.call("update_router", RequestContext(), router)["firewall"].result(30)
        assert ("firewall-qr-" in inside.run("nft", "list", "tables")) == is_deleted


@pytest.mark.parametrize("site", ["router,firewall"], indirect=True)
def test_the_last_known_rules_are_put_back_while_the_server_is_away(site, running):
    router = site.router()
    [port] = (p for p in site.cloud.search("port") if p["device_owner"].endswith("interface"))
    Fwaas(site.cloud).make("group", ports=[port["id"]])
    inside = Commands(f"qrouter-{router['id']}")
    table = ("table", "inet", f"firewall-qr-{port['id'][:11]}")

    def unanswered(*_, **__):
        raise TimeoutError

    with running() as (agent, heard):
        heard()
        before = inside.run("nft", "list", *table)
        agent.extensions["firewall"].obj.feeds.follow = unanswered
        inside.run("nft", "delete", *table)
        _, may_open = agent.extensions.guard_ports(RequestContext(), router)
        assert (inside.run("nft", "list", *table), may_open) == (before, False)


def prober(host, ports):
    """A function that tells whether the router forwards. Its veths stand in for its networks."""
    taps = {kind: tap_name(port["id"]) for kind, port in ports.items()}
    host.ip(
        *(f"link set dev {tap} up" for tap in taps.values()),
        f"address add 203.0.113.1/24 dev {taps['gateway']}",
    )
    content = frames.udp("10.0.0.9", "203.0.113.1", (9, 9))
    frame = frames.ethernet("fa:16:3e:00:00:09", ports["interface"]["mac_address"], content)

    def forwards():
        with host.capture(taps["interface"]) as out, host.capture(taps["gateway"]) as into:
            with contextlib.suppress(OSError):
                out.send(frame)
            return any(each.endswith(bytes(32)) for each in received(into))

    return forwards


def links_up(router):
    return Commands(f"qrouter-{router['id']}").run("ip", "-brief", "link", "show", "up").count("@")


@pytest.fixture(params=["unanswered", "no such feed"])
def no_rules(request, monkeypatch):
    """In its block, the firewall cannot fetch groups."""
    call = Follower._call

    def without_firewall(follower, method, **arguments):
        answer = call(follower, method, **arguments)
        for at, (feed, _) in enumerate(arguments["names"] if method == "fetch_feeds" else ()):
            if feed == "firewall" and request.param == "unanswered":
                raise ServiceUnavailable("no reply")
            if feed == "firewall":
                answer["tables"][at] = [0, {}]
        return answer

    @contextlib.contextmanager
    def no_rules():
        with monkeypatch.context() as patch:
            patch.setattr(Follower, "_call", without_firewall)
            yield

    return no_rules


def open_group(site, port):
    fw = Fwaas(site.cloud)
    policy = fw.make("policy", firewall_rules=[fw.make("rule", action="allow")["id"]])
    return fw.make("group", ports=[port["id"]], egress_firewall_policy_id=policy["id"])


@pytest.mark.parametrize("site", ["router,firewall"], indirect=True)
@pytest.mark.parametrize("was_here", [False, True], ids=["arrival", "restart"])
def test_a_router_passes_nothing_until_its_rules_are_fetched(
    site, host, running, no_rules, was_here
):
    router = site.router()
    ports = site.ports(router)
    if was_here:
        with running() as (_, heard):
            heard()
            eventually(forwards := prober(host, ports))
    open_group(site, ports["interface"])
    with contextlib.ExitStack() as outage:
        outage.enter_context(no_rules())
        with running() as (agent, heard):
            heard()
            forwards = forwards if was_here else prober(host, ports)
            assert (forwards(), links_up(router)) == (False, 0)
            outage.close()
            agent.resync()
            eventually(forwards)


@pytest.mark.parametrize("site", ["router,firewall"], indirect=True)
@pytest.mark.parametrize("lost", ["update", "notice"])
def test_a_port_that_joins_a_group_is_not_left_open_by_a_failed_pull(
    site, host, running, no_rules, monkeypatch, lost
):
    router = site.router()
    ports = site.ports(router)
    if lost == "update":
        monkeypatch.setattr(PortGroups, "touched", lambda *_: ())
    with running() as (agent, heard):
        heard()
        eventually(forwards := prober(host, ports))
        if lost == "notice":
            agent.learn = lambda work: None
        with no_rules():
            Fwaas(site.cloud).make("group", ports=[ports["interface"]["id"]])
            eventually(lambda: not forwards(), 10)


@pytest.mark.parametrize("site", ["router,firewall"], indirect=True)
def test_a_new_interface_waits_for_the_firewall_and_the_others_go_on(site, host, running, no_rules):
    router = site.router()
    ports = site.ports(router)
    open_group(site, ports["interface"])
    with running() as (agent, heard):
        heard()
        eventually(forwards := prober(host, ports))
        with no_rules():
            subnet = site.cloud.subnet(site.cloud.network(), "10.7.0.0/24")
            added = site.add(router, subnet_id=subnet["id"])
            eventually(lambda: tap_name(added.body["port_id"]) in host.commands.device_indexes())
            assert (forwards(), links_up(router)) == (True, 2)
        agent.resync()
        eventually(lambda: links_up(router) == 3)


@pytest.mark.parametrize("site", ["router,firewall"], indirect=True)
def test_a_router_in_a_group_forwards_nothing_on_an_agent_without_the_firewall(
    site, host, running, caplog
):
    router, fw = site.router(), Fwaas(site.cloud)
    ports, scheduler = site.ports(router), site.cloud.driver("router").scheduler
    with running("witness") as (_, heard):
        heard()
        forwards = prober(host, ports)
        eventually(forwards)
        group = fw.make("group", ports=[ports["interface"]["id"]])
        scheduler.balance()
        eventually(lambda: "since it needs the extension firewall" in caplog.text)
        assert (forwards(), links_up(router)) == (False, 0)
        fw.put("group", group, ports=[])
        eventually(forwards)
