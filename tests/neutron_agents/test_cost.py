"""Only the agents that are there cost anything, and no server overlooks one."""

import os
import shutil
import sys
import sysconfig
import time
from types import SimpleNamespace

import pytest

from ml2core.compat.agents import census
from tests.processes import ROOT, eventually, run
from tests.services.routing import Site
from tests.statements import counting

from .support import Agent, new_group, new_rule, owed


def test_our_own_agents_cost_nothing(cloud):
    for agent_type in ("Open vSwitch agent", "Linux bridge agent", "DHCP agent", "L3 agent"):
        cloud.heartbeat("a", agent_type, tunneling_ip="192.0.2.1")
    Agent(cloud, "metadata").start()
    site = Site(cloud)
    cloud.drain()
    router = site.router()
    cloud.delete("port", cloud.port(site.private, host="a"))
    new_rule(cloud, new_group(cloud))
    assert owed(cloud) == 0
    with counting(cloud) as statements:
        cloud.show("router", router)
    assert len(statements) == 1


def test_only_what_concerns_an_agent_that_is_there_is_journaled(cloud, network):
    Agent(cloud, "dhcp").start().call("get_active_networks_info", host="a")
    cloud.drain()
    new_rule(cloud, new_group(cloud))
    assert owed(cloud) == 0
    cloud.port(network)
    assert owed(cloud) == 1


def test_a_pull_takes_as_many_statements_for_many_ports(cloud, network):
    agent, costs = Agent(cloud, "openvswitch").start(), []
    for count in (1, 30):
        ports = cloud.call("POST", "ports", {"ports": [{"network_id": network["id"]}] * count})
        with counting(cloud) as statements:
            agent.bulk_pull("Port", security_group_ids=ports[0]["security_groups"])
        costs.append(len(statements))
    assert costs[0] == costs[1]


@pytest.mark.rabbitmq
def test_a_server_that_has_not_heard_the_agent_still_tells_it(database_url, start, rabbitmq):
    ini = f"[DEFAULT]\ntransport_url = {rabbitmq.url}\ncontrol_exchange = census\n"
    hearing = start(ini + "service_plugins = trunk", background=True)
    rule = new_rule(hearing, new_group(hearing))
    other = start(ini)
    agent = Agent(hearing, "openvswitch")
    ear = agent.watch("SecurityGroupRule")
    eventually(lambda: not owed(other))
    assert agent.start().bulk_pull("SecurityGroupRule", id=[rule["id"]])
    other.call("DELETE", f"security-group-rules/{rule['id']}")
    eventually(lambda: not owed(other))
    assert [(event, each["id"]) for event, each in ear.pushes()] == [("deleted", rule["id"])]
    arguments = {"subports": []}
    assert (
        other.core.bus.call(None, "trunk", "update_subport_bindings", arguments, namespace="trunk")
        == {}
    )


def test_a_server_with_a_broker_keeps_its_count_current(start, monkeypatch):
    cloud = start("[DEFAULT]\ntransport_url = fake:/")
    cloud.subnet(network := cloud.network())
    cloud.drain()
    later = time.monotonic() + 60
    monkeypatch.setattr(census, "time", SimpleNamespace(monotonic=lambda: later))
    cloud.port(network)
    assert owed(cloud) == 1, "in doubt, a change is kept"
    cloud.drain()
    later += 60
    cloud._server.sweep._poll()
    cloud.port(network)
    assert owed(cloud) == 0


def test_a_server_works_without_compat(tmp_path):
    shutil.copytree(ROOT / "ml2core", tmp_path / "ml2core", ignore=shutil.ignore_patterns("compat"))
    shutil.copytree(ROOT / "migrations", tmp_path / "ml2core/migrations")
    shutil.copytree(ROOT / "drivers", tmp_path / "ml2drivers")
    program = "from ml2core.testing import Cloud; import sys\nwith Cloud('state') as c: c.port()\n"
    program += "print([name for name in sys.modules if 'ml2core.compat' in name])"
    # Without `site`, an editable install cannot supply the folder that is missing.
    libraries = os.environ | {"PYTHONPATH": sysconfig.get_path("purelib")}
    assert run(sys.executable, "-S", "-c", program, cwd=tmp_path, env=libraries) == "[]\n"
