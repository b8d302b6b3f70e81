"""Notifications, as a listener of oslo.messaging gets them."""

import contextlib
import json
import logging
import queue
import uuid

import oslo_messaging
import pytest
from oslo_config import cfg

from ml2core.api import ConfigError
from tests.access.conftest import identity, start_tenants  # noqa: F401
from tests.journal.support import DOWN, only_sqlite, owed
from tests.processes import eventually
from tests.recorder import Recorder
from tests.statements import counting

SECTION = "[oslo_messaging_notifications]\n"
LOGGED = f"""
[DEFAULT]
host = api1
service_plugins = router,qos
[ml2]
extension_drivers = port_security,qos
{SECTION}driver = log
"""


@pytest.fixture
def sent(caplog):
    """Delivers what is owed, and gives the messages that the driver `log` got since last time."""
    caplog.set_level(logging.INFO, "oslo.messaging.notification")

    def sent(cloud):
        cloud.drain()
        own = [r for r in caplog.records if r.name.startswith("oslo.messaging.notification")]
        caplog.clear()
        return [json.loads(record.getMessage()) for record in own]

    return sent


def events(messages):
    return [(each["event_type"], each["payload"]) for each in messages]


def test_a_resources_life_has_neutrons_shapes(start, sent):
    cloud = start(LOGGED)
    made = cloud.network(name="a")
    renamed = cloud.update("network", made, name="b")
    messages = sent(cloud)
    assert events(messages) == [
        ("network.create.start", {"network": {"name": "a"}}),
        ("network.create.end", {"network": made}),
        ("network.update.start", {"network": {"name": "b"}, "id": made["id"]}),
        ("network.update.end", {"network": renamed}),
    ]
    assert {(m["publisher_id"], m["priority"]) for m in messages} == {("network.api1", "INFO")}
    assert len({each["message_id"] for each in messages}) == 4

    cloud.subnet(made)
    last, _ = cloud.show("network", made), sent(cloud)
    cloud.delete("network", made)
    assert events(sent(cloud)) == [
        ("network.delete.start", {"network_id": made["id"]}),
        ("network.delete.end", {"network_id": made["id"], "network": last}),
    ]


@only_sqlite
def test_every_kind_is_called_by_its_name_in_the_api(start, sent):
    cloud = start(LOGGED)
    policy = cloud.call("POST", "qos/policies", {"policy": {"name": "a"}})
    rules = f"qos/policies/{policy['id']}/bandwidth_limit_rules"
    for path, kind, body in [
        ("qos/policies", "policy", {"name": "b"}),
        (rules, "bandwidth_limit_rule", {"max_kbps": 1}),
        ("security-groups", "security_group", {}),
        ("address-groups", "address_group", {}),
        ("subnetpools", "subnetpool", {"name": "a", "prefixes": ["10.0.0.0/8"]}),
        ("routers", "router", {}),
    ]:
        sent(cloud)
        made = cloud.call("POST", path, {kind: body})
        cloud.call("DELETE", f"{path}/{made['id']}")
        assert events(sent(cloud))[1::2] == [
            (f"{kind}.create.end", {kind: made}),
            (f"{kind}.delete.end", {f"{kind}_id": made["id"], kind: made}),
        ]


@only_sqlite
def test_what_designate_and_billing_hear_of_routers(start, sent):
    cloud = start(LOGGED)
    cloud.subnet(outside := cloud.network({"router:external": True}), "198.51.100.0/24")
    router = cloud.create("router", external_gateway_info={"network_id": outside["id"]})
    port, _ = cloud.port(), sent(cloud)
    path, subnet = f"routers/{router['id']}", {"subnet_id": port["fixed_ips"][0]["subnet_id"]}
    added = cloud.request("PUT", f"{path}/add_router_interface", subnet).body
    assert events(sent(cloud)) == [("router.interface.create", {"router_interface": added})]

    floating, _ = cloud.create("floatingip", floating_network_id=outside["id"]), sent(cloud)
    floating = cloud.update("floatingip", floating, port_id=port["id"])
    cloud.delete("floatingip", floating)
    assert floating["fixed_ip_address"] and events(sent(cloud))[1:] == [
        ("floatingip.update.end", {"floatingip": floating}),
        ("floatingip.delete.start", {"floatingip_id": floating["id"]}),
        ("floatingip.delete.end", {"floatingip_id": floating["id"], "floatingip": floating}),
    ]
    removed = cloud.request("PUT", f"{path}/remove_router_interface", subnet).body
    assert events(sent(cloud)) == [("router.interface.delete", {"router_interface": removed})]


@only_sqlite
def test_tags_and_the_choice_of_agents(start, sent):
    cloud = start(LOGGED)
    router, _ = cloud.create("router"), sent(cloud)
    path = f"routers/{router['id']}/tags"
    about = {"obj_resource": "routers", "obj_resource_id": router["id"]}
    for method, tail, body, event, tags in [
        ("PUT", "/a", None, "create", {"tags": ["a"]}),
        ("PUT", "", {"tags": ["b", "c"]}, "update", {"tags": ["b", "c"]}),
        ("DELETE", "/b", None, "delete", {"tags": ["b"]}),
        ("DELETE", "", None, "delete_all", {}),
    ]:
        cloud.request(method, path + tail, body)
        assert events(sent(cloud)) == [(f"tag.{event}.{p}", about | tags) for p in ("start", "end")]

    cloud.heartbeat("node1", "L3 agent")
    (agent,) = cloud.search("agent")
    cloud.request("POST", f"agents/{agent['id']}/l3-routers", {"router_id": router["id"]})
    cloud.call("DELETE", f"agents/{agent['id']}/l3-routers/{router['id']}")
    payload, messages = {"agent": {"id": agent["id"], "router_id": router["id"]}}, sent(cloud)
    assert events(messages) == [(f"l3_agent.router.{v}", payload) for v in ("add", "remove")]
    assert messages[0]["publisher_id"] == "router.api1"


def test_a_bulk_is_plural_and_no_item_overtakes_it(start, sent):
    cloud = start(LOGGED)
    network, _ = cloud.network(), sent(cloud)
    ports = cloud.call("POST", "ports", {"ports": [{"network_id": network["id"]}] * 101})
    cloud.delete("port", ports[50])
    # The bulk's first call is parked, as if it kept failing.
    journal = "UPDATE journal SET due_at = {} WHERE id = {}"
    first = min(call.id for call in owed(cloud) if call.driver == "notifications")
    with cloud._server.database.engine.begin() as connection:
        connection.exec_driver_sql(journal.format("NULL", first))
    assert events(sent(cloud))[1:] == [("port.create.end", {"ports": ports[100:]})]
    with cloud._server.database.engine.begin() as connection:
        connection.exec_driver_sql(journal.format(0, first))
    _, bulk, _, (deleted, _) = events(sent(cloud))
    assert (bulk, deleted) == (("port.create.end", {"ports": ports[:100]}), "port.delete.end")


@only_sqlite
def test_nothing_is_billed_that_does_not_exist(start, sent):
    cloud = start(LOGGED, a=Recorder(create_subnet_precommit=DOWN, create_port_postcommit=DOWN))
    on_it, _ = {"network_id": cloud.network()["id"]}, sent(cloud)
    subnet = on_it | {"cidr": "10.0.0.0/24", "ip_version": 4}
    assert cloud.request("POST", "subnets", {"subnet": subnet}).status == 500
    assert sent(cloud) == []
    assert cloud.request("POST", "ports", {"port": on_it}).status == 500
    assert [name for name, _ in events(sent(cloud))][1::2] == ["port.create.end", "port.delete.end"]


@only_sqlite
def test_they_cost_nothing_when_off_and_at_most_a_statement_when_on(start):
    def cost(cloud):
        network = cloud.network()
        cloud.port(network)
        with counting(cloud) as statements:
            cloud.port(network)
        return len(statements), "notifications" in {call.driver for call in owed(cloud)}

    plain, _ = cost(start())
    assert cost(start(f"{SECTION}driver = noop")) == (plain, False)
    assert cost(start(f"{SECTION}driver = log")) in [(plain, True), (plain + 1, True)]


@only_sqlite
@pytest.mark.parametrize(
    ("settings", "advice"),
    [
        ("driver = messaging2", "Write one of log, messaging, messagingv2"),
        ("driver = messagingv2", "needs a broker"),
        ("driver = messagingv2\ntransport_url = rabit://a:hunter2@b/", "must look like rabbit://"),
    ],
)
def test_a_setting_that_would_lose_them_stops_the_start(start, settings, advice):
    with pytest.raises(ConfigError, match=advice) as refusal:
        start(SECTION + settings)
    assert "hunter2" not in str(refusal.value)


@contextlib.contextmanager
def listening(broker, topic):
    """Yields a function that gives the next (event type, payload, context, metadata)."""
    heard, conf = queue.Queue(), cfg.ConfigOpts()
    conf([])

    class Endpoint:
        def info(self, context, publisher_id, event_type, payload, metadata):
            heard.put((event_type, payload, context, metadata))

    transport = oslo_messaging.get_notification_transport(conf, broker.url)
    targets = [oslo_messaging.Target("neutron", topic)]
    listener = oslo_messaging.get_notification_listener(transport, targets, [Endpoint()])
    listener.start(override_pool_size=1)
    try:
        yield lambda: heard.get(timeout=60)
    finally:
        listener.stop()
        listener.wait()
        transport.cleanup()


def on_broker(broker, driver, *topics):
    return (
        f"[journal]\nretry_seconds = 0.001\n{SECTION}driver = {driver}\n"
        f"transport_url = {broker.url}\ntopics = {','.join(topics)}\n"
    )


@only_sqlite
@pytest.mark.rabbitmq
@pytest.mark.parametrize("driver", ["messagingv2", "messaging"])
def test_each_topic_hears_who_asked(start_tenants, rabbitmq, driver):  # noqa: F811
    topics = [uuid.uuid4().hex for _ in "12"]
    tenants = start_tenants(on_broker(rabbitmq, driver, *topics))
    reply = tenants.red.request("POST", "networks", {"network": {}})
    tenants.cloud.drain()
    for topic in topics:
        with listening(rabbitmq, topic) as hear:
            _, (event, payload, context, _) = hear(), hear()
        assert (event, payload["network"]["id"]) == (
            "network.create.end",
            reply.body["network"]["id"],
        )
        asker = context["project_id"], context["user_id"], context["request_id"]
        assert asker == ("red", "user", reply.headers["x-openstack-request-id"])


@only_sqlite
@pytest.mark.rabbitmq
def test_a_dead_broker_loses_nothing(start, rabbitmq):
    ini = on_broker(rabbitmq, "messagingv2", topic := uuid.uuid4().hex)
    cloud = start(ini)
    cloud.network()
    cloud.drain()
    rabbitmq.stop()
    cloud.delete("network", cloud.network())
    cloud.drain()
    waiting = [call for call in owed(cloud) if call.driver == "notifications"]
    assert len(waiting) == 4 and waiting[0].attempts

    rabbitmq.start()
    cloud.drain()
    assert owed(cloud) == []
    with listening(rabbitmq, topic) as hear:
        names = [hear()[0].removeprefix("network.") for _ in waiting]
    assert names == ["create.start", "create.end", "delete.start", "delete.end"]


@only_sqlite
@pytest.mark.rabbitmq
def test_requests_are_answered_while_the_broker_is_frozen(start, rabbitmq):
    cloud = start(on_broker(rabbitmq, "messagingv2", topic := uuid.uuid4().hex), background=True)
    with rabbitmq.frozen():
        made = {cloud.network()["id"]}
        eventually(lambda: any(call.state == "running" for call in owed(cloud)))
        made |= {cloud.network()["id"] for _ in range(30)}
    with listening(rabbitmq, topic) as hear:
        while made:
            made.discard(hear()[1]["network"].get("id"))


@only_sqlite
@pytest.mark.rabbitmq
def test_a_message_that_is_too_large_holds_up_no_other(start, rabbitmq):
    cloud = start(on_broker(rabbitmq, "messagingv2", topic := uuid.uuid4().hex))
    group = {"addresses": [f"2001:db8:aaaa:bbbb:cccc:dddd:{n:x}:0/112" for n in range(10_000)]}
    cloud.call("POST", "address-groups", {"address_groups": [group] * 3})
    cloud.network()
    cloud.drain()
    with listening(rabbitmq, topic) as hear:
        assert [hear()[0] for _ in "12"] == ["network.create.start", "network.create.end"]
    assert "max_message_size" in owed(cloud)[0].last_error
