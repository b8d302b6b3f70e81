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
