"""Mechanism drivers hear of every kind of resource."""

from ml2core.api import InvalidInput, MechanismDriver

from .support import DOWN, owed

SERVICES = """
[DEFAULT]
service_plugins = router,qos,firewall
[ml2]
extension_drivers = port_security,qos
"""


def driver(**hooks):
    made = MechanismDriver()
    vars(made).update(hooks)
    return made


def fail(error):
    def hook(context):
        raise error

    return hook


def test_a_group_has_all_six_hooks(start):
    heard = []
    hooks = [
        f"{operation}_security_group_{phase}"
        for operation in ("create", "update", "delete")
        for phase in ("precommit", "postcommit")
    ]
    a = driver(**{h: lambda context, h=h: heard.append((h, context)) for h in hooks})
    cloud = start(SERVICES, a=a)
    group = cloud.call("POST", "security-groups", {"security_group": {"name": "old"}})
    path = f"security-groups/{group['id']}"
    cloud.call("PUT", path, {"security_group": {"name": "new"}})
    cloud.call("DELETE", path)
    heard = [(hook, context) for hook, context in heard if context.current["id"] == group["id"]]
    assert [hook for hook, _ in heard] == hooks
    update = heard[3][1]
    assert (update.original["name"], update.current["name"]) == ("old", "new")
    assert update.kind == "security_group"


def test_a_precommit_hook_refuses_a_router(start):
    cloud = start(SERVICES, a=driver(create_router_precommit=fail(InvalidInput("no room"))))
    assert cloud.request("POST", "routers", {"router": {}}).status == 400
    assert cloud.search("router") == []


def test_a_failed_create_of_a_router_is_undone(start):
    cloud = start(SERVICES, a=driver(create_router_postcommit=fail(DOWN)))
    reply = cloud.request("POST", "routers", {"router": {}})
    assert reply.error == (500, "MechanismDriverError")
    assert (cloud.search("router"), owed(cloud)) == ([], [])


def test_a_call_is_listed_under_the_name_of_its_hook(start, caplog):
    cloud = start(SERVICES, a=driver(delete_qos_policy_postcommit=fail(DOWN)))
    policy = cloud.call("POST", "qos/policies", {"policy": {}})
    cloud.call("DELETE", f"qos/policies/{policy['id']}")
    assert [(call.hook, call.state) for call in owed(cloud) if call.driver == "a"] == [
        ("delete_qos_policy_postcommit", "retrying")
    ]
    assert "failed in delete_qos_policy_postcommit" in caplog.text


def test_only_a_heartbeat_with_news_reaches_the_hooks(start):
    heard = []
    a = driver(create_agent_postcommit=heard.append, update_agent_postcommit=heard.append)
    cloud = start(a=a)
    for size in (1, 1, 2, 2):
        cloud.heartbeat("h1", size=size)
    assert [context.current["configurations"]["size"] for context in heard] == [1, 2]
