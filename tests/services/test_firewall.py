import pytest

from ml2core.api import ConfigError, FirewallNotificationDriver
from ml2core.rpc import topics
from ml2core.rpc.callbacks import ConsumerRegistry
from tests.processes import eventually, install

from .routing import MISSING, Fwaas, Site

PLUGINS = "[DEFAULT]\nservice_plugins = router,firewall_v2\n"


@pytest.fixture
def cloud(start):
    return start(PLUGINS)


@pytest.fixture
def fw(cloud):
    return Fwaas(cloud)


def interfaces(cloud, count=1):
    router, site = cloud.create("router"), Site(cloud)
    subnets = (cloud.subnet(cloud.network(), f"10.1.{n}.0/24") for n in range(count))
    return router, [site.add(router, subnet_id=each["id"]).body["port_id"] for each in subnets]


def test_a_policy_keeps_its_order_through_every_edit(fw):
    r1, r2, r3, r4, foreign = (fw.make("rule")["id"] for _ in range(5))
    fw.make("policy", firewall_rules=[foreign])
    policy = fw.make("policy", firewall_rules=[r1, r2], audited=True)
    fw.put("policy", policy, firewall_rules=[r2, r1])
    shown = fw.get("policy", policy)
    assert (shown["firewall_rules"], shown["audited"]) == ([r2, r1], False)

    def edit(verb, rule, **where):
        path = f"fwaas/firewall_policies/{policy['id']}/{verb}_rule"
        reply = fw.client.request("PUT", path, {"firewall_rule_id": rule, **where})
        return reply.body["firewall_rules"] if reply.status == 200 else reply.error

    stranger = (400, "FirewallRuleNotAssociatedWithPolicy")
    assert edit("insert", r3, insert_before=foreign) == stranger
    assert edit("remove", r3) == stranger
    assert edit("insert", MISSING) == (404, "FirewallRuleNotFound")
    assert edit("insert", r1)[0] == 409
    assert edit("insert", r3, insert_before="", insert_after=r2) == [r2, r3, r1]
    assert edit("insert", r4, insert_before=r1, insert_after=r2) == [r2, r3, r4, r1]
    assert edit("insert", foreign) == [foreign, r2, r3, r4, r1]
    assert edit("remove", r3) == [foreign, r2, r4, r1]
    assert fw.get("rule", {"id": r1})["firewall_policy_id"] == [policy["id"]]
    assert fw.put("policy", policy, firewall_rules=[r1, r1]).status == 400


def test_a_rules_change_is_judged_with_what_is_stored(fw):
    v6, v4 = fw.make("rule", ip_version=6), fw.make("rule", protocol="TCP", destination_port=80)
    assert (v4["action"], v4["protocol"], v4["destination_port"]) == ("deny", "tcp", "80")
    assert fw.put("rule", v6, source_ip_address="2001:db8::/32").status == 200
    conflict = (400, "FirewallIpAddressConflict")
    assert fw.put("rule", v4, source_ip_address="2001:db8::/32").error == conflict
    assert fw.put("rule", v6, ip_version=4).error == conflict
    for bad in (
        {"protocol": None},
        {"protocol": "icmp"},
        {"protocol": "tcp; accept"},
        {"action": "pass"},
        {"destination_ip_address": "10.0.0.1 accept"},
        *({"source_port": each} for each in ("0", "65536", "90:80", "80\n", "1:2:3", [80], True)),
    ):
        assert fw.put("rule", v4, **bad).status == 400, bad


def test_what_is_in_use_stays(cloud, fw):
    router, ports = interfaces(cloud)
    rule = fw.make("rule")
    policy = fw.make("policy", firewall_rules=[rule["id"]])
    group = fw.make("group", egress_firewall_policy_id=policy["id"], ports=ports)
    for kind, each in (("rule", rule), ("policy", policy), ("group", group)):
        assert fw.delete(kind, each).error == (409, f"Firewall{kind.title()}InUse")
    assert fw.post("group", ports=ports).error == (409, "FirewallGroupPortInUse")
    assert fw.post("group", ports=[cloud.port()["id"]]).error == (409, "FirewallGroupPortInvalid")
    assert fw.post("group", ports=[MISSING]).error == (404, "PortNotFound")
    assert fw.post("group", ingress_firewall_policy_id=MISSING).status == 404
    assert fw.put("policy", policy, shared=True).error == (409, "FirewallRuleSharingConflict")

    cloud.call("PUT", f"routers/{router['id']}/remove_router_interface", {"port_id": ports[0]})
    assert [fw.get("group", group)[key] for key in ("ports", "status")] == [[], "INACTIVE"]
    for kind, each in (("group", group), ("policy", policy), ("rule", rule)):
        assert fw.delete(kind, each).status == 204


def test_a_group_is_active_once_every_port_has_its_latest_rules(cloud, fw):
    (_, ports), rule = interfaces(cloud, 2), fw.make("rule")
    policy = fw.make("policy", firewall_rules=[rule["id"]])
    group = fw.make("group", ingress_firewall_policy_id=policy["id"], ports=ports)

    def report(port, generation, loaded=True):
        told = {"id": group["id"], "generation": generation, "port_id": port, "loaded": loaded}
        cloud.core.bus.call(
            None, topics.FIREWALL_PLUGIN, "report_firewall_ports", {"ports": [told]}
        )
        return fw.get("group", group)["status"]

    cloud.core.bus.start_serving()
    assert [report(port, 1) for port in ports] == ["PENDING_CREATE", "ACTIVE"]
    fw.put("rule", rule, name="only a name")
    assert fw.get("group", group)["status"] == "ACTIVE"
    fw.put("rule", rule, action="allow")
    assert [report(port, 1) for port in ports] == ["PENDING_UPDATE"] * 2
    assert [report(ports[0], 2, False), report(ports[1], 2)] == ["ERROR"] * 2
    assert report(ports[0], 2) == "ACTIVE"
    cloud.agent("a-new-host", "L3 agent", extensions=["firewall"])
    cloud.driver("router").scheduler.fill()
    assert fw.get("group", group)["status"] == "PENDING_UPDATE"


def test_the_default_driver_pushes_a_group_when_one_of_its_rules_changes(start):
    cloud = start(PLUGINS, background=True)
    fw, consumer, heard = Fwaas(cloud), ConsumerRegistry(cloud.core.bus), []
    consumer.register(
        lambda _, __, groups, event: heard.append((event, groups[0])), "FirewallGroup"
    )
    rule = fw.make("rule")
    policy = fw.make("policy", firewall_rules=[rule["id"]])
    group = fw.make("group", ingress_firewall_policy_id=policy["id"])
    fw.put("rule", rule, action="reject")
    eventually(lambda: len(heard) == 2)
    assert heard[1][1].ingress_rule_list[0]["action"] == "reject"
    assert consumer.pull("FirewallGroup", group["id"]).generation == 2
    fw.delete("group", group)
    eventually(lambda: [event for event, _ in heard] == ["created", "updated", "deleted"])


class Vendor(FirewallNotificationDriver):
    def initialize(self):
        self.core.vendor_heard = []

    def create_firewall_group(self, context, group):
        self.core.vendor_heard.append(group["name"])


def test_another_package_can_be_a_notification_driver(start, tmp_path, monkeypatch):
    points = f"[ml2core.firewall.notification_drivers]\nvendor = {__name__}:Vendor"
    install(tmp_path / "site", "vendor", "", points)
    monkeypatch.syspath_prepend(tmp_path / "site")
    cloud = start(PLUGINS + "[fwaas]\nnotification_drivers = vendor")
    Fwaas(cloud).make("group", name="edge")
    cloud.drain()
    assert cloud.core.vendor_heard == ["edge"]
    with pytest.raises(ConfigError, match=r"vendr.*Did you mean vendor"):
        start(PLUGINS + "[fwaas]\nnotification_drivers = vendr")
    with pytest.raises(ConfigError, match="needs router"):
        start("[DEFAULT]\nservice_plugins = firewall")


@pytest.mark.parametrize("name", ["firewall", "fwaas_v2"])
def test_a_guarded_router_goes_only_to_an_agent_with_the_extension(start, name):
    cloud = start("[DEFAULT]\nservice_plugins = firewall,router")
    site, scheduler = Site(cloud), cloud.driver("router").scheduler
    (router, ports), unguarded = interfaces(cloud), cloud.create("router")
    Fwaas(cloud).make("group", ports=ports)
    bare = site.agent("bare", extensions=["other"])
    scheduler.fill()
    assert (site.hosts(router), site.hosts(unguarded)) == ([], ["bare"])
    by_hand = cloud.request("POST", f"agents/{bare.id}/l3-routers", {"router_id": router["id"]})
    assert by_hand.error == (409, "AgentLacksExtension")

    first = site.agent("first", extensions=[name])
    scheduler.fill()
    first.die()
    scheduler.fill(failover=True)
    assert site.hosts(router) == ["first"]
    site.agent("second", extensions=[name])
    scheduler.fill(failover=True)
    assert site.hosts(router) == ["second"]


def test_a_guarded_router_leaves_an_agent_that_stays_without_the_extension(start):
    cloud = start(PLUGINS + "agent_down_time = 2")
    site, scheduler = Site(cloud), cloud.driver("router").scheduler
    (router, ports), unguarded = interfaces(cloud), cloud.create("router")
    bare = site.agent("bare")
    scheduler.fill()
    Fwaas(cloud).make("group", ports=ports)
    fit = site.agent("fit", extensions=["firewall"])

    def balanced():
        bare.heartbeat()
        fit.heartbeat()
        scheduler.balance()
        return site.hosts(router)

    assert balanced() == ["bare"]
    eventually(lambda: balanced() == ["fit"])
    assert site.hosts(unguarded) == ["bare"]


def test_a_routers_agent_hears_at_once_that_a_group_guards_it(cloud, fw):
    Site(cloud).agent("bare")
    router, ports = interfaces(cloud)
    heard = []

    def routers_updated(context, routers):
        heard.extend(routers)

    cloud.core.bus.listen(topics.L3_AGENT, [routers_updated], host="bare")
    fw.make("group", ports=ports)
    cloud.drain()
    assert eventually(lambda: heard) == [router["id"]]
