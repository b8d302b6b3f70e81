"""What a controller's driver asks of `self.core`, and its taking the routers over."""

import pytest

from ml2core.api import ApiError, InvalidInput, NotFound, RequestContext
from tests.services.routing import MISSING, Site

from .support import owed
from .test_kinds import SERVICES, driver

ADMIN = RequestContext()


def test_it_reads_every_kind_by_the_name_in_its_hooks(start):
    cloud = start(SERVICES)
    policy = cloud.call("POST", "qos/policies", {"policy": {"name": "gold"}})
    assert cloud.core.get_resource(ADMIN, "qos_policy", policy["id"]) == policy
    assert cloud.core.get_resources(ADMIN, "qos_policy", {"name": ["gold"]}) == [policy]
    assert cloud.core.get_resources(ADMIN, "qos_policy", {"name": ["tin"]}) == []
    site = Site(cloud)
    site.router()
    site.floating(port_id=cloud.port(site.private)["id"])
    cloud.call(
        "POST",
        f"qos/policies/{policy['id']}/dscp_marking_rules",
        {"dscp_marking_rule": {"dscp_mark": 8}},
    )
    filled = set()
    for kind in cloud._server.engine.journal.object_types.values():
        for each in cloud.core.get_resources(ADMIN, kind):
            assert cloud.core.get_resource(ADMIN, kind, each["id"]) == each
            filled.add(kind)
        with pytest.raises(NotFound):
            cloud.core.get_resource(ADMIN, kind, MISSING)
    assert filled >= {"router", "floatingip", "security_group_rule", "dscp_marking_rule"}


def test_a_hook_reads_other_projects_resources(start):
    cloud = start(SERVICES)
    router = cloud.create("router", project_id="theirs")
    member = RequestContext(project_id="ours", is_admin=False, roles=("member",))
    assert cloud.core.get_resources(member, "router") == [router]
    assert cloud.core.get_resource(member, "router", router["id"]) == router


def test_a_kind_that_is_turned_off_has_no_resources(cloud):
    assert cloud.core.get_resources(ADMIN, "qos_policy") == []
    with pytest.raises(NotFound, match="qos_policy"):
        cloud.core.get_resource(ADMIN, "qos_policy", MISSING)


@pytest.mark.parametrize("phase", ["precommit", "postcommit"])
@pytest.mark.parametrize("kind", ["router", "floatingip"])
def test_a_hook_sets_a_status_and_hears_of_it(start, kind, phase):
    heard = []

    def set_status(context):
        heard.append(context.current["status"])
        a.core.update_status(context.plugin_context, kind, context.current["id"], "ERROR")

    a = driver(**{f"create_{kind}_{phase}": set_status, f"update_{kind}_postcommit": set_status})
    site = Site(cloud := start(SERVICES, a=a))
    made = site.router() if kind == "router" else site.floating().body[kind]
    assert (cloud.show(kind, made)["status"], heard[-1]) == ("ERROR", "ERROR")
    assert [call for call in owed(cloud) if call.driver == "a"] == []


def test_a_status_needs_a_resource_that_has_one(start):
    core = start(SERVICES).core
    assert core.update_status(ADMIN, "router", MISSING, "DOWN") is None
    with pytest.raises(InvalidInput, match="security_group"):
        core.update_status(ADMIN, "security_group", MISSING, "DOWN")
    with pytest.raises(ApiError, match="status"):
        core.update_status(ADMIN, "router", MISSING, "")


def test_it_reports_an_agent_that_has_no_process(cloud):
    state = {"agent_type": "Acme", "host": "h1", "binary": "acme", "configurations": {"a": 1}}
    assert [cloud.core.report_agent(ADMIN, state) for _ in range(2)] == ["new", "alive"]
    (agent,) = cloud.search("agent")
    assert agent.items() >= (state | {"alive": True}).items()
    with pytest.raises(ApiError, match="lacks host"):
        cloud.core.report_agent(ADMIN, {"agent_type": "Acme", "binary": "acme"})


def test_a_router_that_a_driver_runs_goes_to_no_agent(start):
    site = Site(start(SERVICES, a=driver(runs_routers=True)))
    agent = site.agent("h1")
    router = site.router()
    assert site.hosts(router) == []
    reply = site.cloud.request("POST", f"agents/{agent.id}/l3-routers", {"router_id": router["id"]})
    assert reply.error == (409, "RouterDoesntSupportScheduling")


def test_it_leaves_the_agent_that_it_had(start):
    site = Site(start(SERVICES))
    agent = site.agent("h1")
    router = site.router()
    assert site.hosts(router) == ["h1"]
    cloud = start(SERVICES, a=driver(runs_routers=True))
    for worker in cloud.driver("router").get_workers():
        worker._task()
    assert site.hosts(router) == []
    assert cloud.call("GET", f"agents/{agent.id}/l3-routers") == []
    assert {port["binding:host_id"] for port in site.ports(router).values()} == {""}
