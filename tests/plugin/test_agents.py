import pytest

from ml2core.api import BadRequest, RequestContext

STATE = {"agent_type": "Test agent", "host": "h1", "binary": "test", "topic": "N/A"}


def report(cloud, **more):
    return cloud._server.plugin.agents.report_state(RequestContext(), STATE | more)


def test_a_heartbeat_replaces_the_configuration_and_keeps_the_rest(cloud):
    assert report(cloud, configurations={"a": 1}, resource_versions={"Port": "1.0"}) == "new"
    (agent,) = cloud.search("agent")
    cloud.update("agent", agent, admin_state_up=False, description="rack 4")
    assert report(cloud, configurations={"b": 2}) == "alive"
    (now,) = cloud.search("agent", "alive=true&host=h1")
    assert (now["id"], now["configurations"]) == (agent["id"], {"b": 2})
    assert (now["admin_state_up"], now["description"]) == (False, "rack 4")
    assert now["resource_versions"] == {"Port": "1.0"}


def test_a_silent_agent_is_dead_and_a_deleted_one_comes_back(cloud):
    report(cloud)
    cloud._server.plugin.agents.down_seconds = -1
    (agent,) = cloud.search("agent", "alive=false")
    assert report(cloud) == "revived"
    cloud.delete("agent", agent)
    assert cloud.request("GET", f"agents/{agent['id']}").error == (404, "AgentNotFound")
    assert report(cloud) == "new"


@pytest.mark.parametrize(
    "bad",
    [{"host": ""}, {"host": "a\0"}, {"configurations": []}, {"resource_versions": {"Port": 1}}],
)
def test_a_malformed_heartbeat_is_named_and_changes_nothing(cloud, bad):
    with pytest.raises(BadRequest, match=next(iter(bad))):
        report(cloud, **bad)
    assert cloud.search("agent") == []


def test_the_api_cannot_create_an_agent(cloud):
    assert cloud.request("POST", "agents", {"agent": {}}).error == (400, "BadRequest")


def test_agents_are_found_by_their_type_in_any_case(cloud):
    cloud.heartbeat("h1")
    [agent] = cloud.search("agent")
    assert cloud.search("agent", "agent_type=open+VSWITCH+Agent") == [agent]
    assert cloud.search("agent", "agent_type=other") == []


def test_each_death_and_return_is_logged_once(cloud, caplog):
    agents = cloud._server.plugin.agents
    report(cloud)
    agents.log_deaths()
    agents.down_seconds = -1
    for _ in range(2):
        agents.log_deaths()
        agents.log_deaths()
        report(cloud)
    lines = [r.getMessage() for r in caplog.records if r.levelname == "WARNING"]
    assert all(line.startswith("The Test agent on host h1") for line in lines)
    assert [line.split(") ")[1].split(";")[0] for line in lines] == [
        "is dead",
        "is alive again",
    ] * 2


@pytest.mark.parametrize(
    ("kind", "agent_type"), [("router", "L3 agent"), ("network", "DHCP agent")]
)
def test_a_move_to_another_agent_is_logged(start, caplog, kind, agent_type):
    cloud = start("[DEFAULT]\nservice_plugins = router")
    report(cloud, agent_type=agent_type, configurations={})
    moving = cloud.create(kind, {})
    if kind == "network":
        cloud.subnet(moving)
    cloud.delete("agent", cloud.search("agent")[0])
    report(cloud, agent_type=agent_type, host="h2", configurations={})
    topic, method = {
        "router": ("q-l3-plugin", "get_router_ids"),
        "network": ("q-plugin", "get_dhcp_network_ids"),
    }[kind]
    assert cloud.core.bus.call(None, topic, method, {"host": "h2"}) == [moving["id"]]
    assert f"{moving['id']} has moved from h1 to h2" in caplog.text
