import sys

import pytest

from ml2core.agent.l3 import L3AgentExtension
from ml2core.agent.l3.agent import L3Agent
from ml2core.api import ConfigError, RequestContext
from ml2core.cli import agent as command
from ml2core.cli import l3_agent_variant


class Sloppy(L3AgentExtension):
    def guard_ports(self, context, data):
        return data["sloppy"]()


class Strict(L3AgentExtension):
    fail_closed = True

    def guard_ports(self, context, data):
        return data["strict"]()


@pytest.fixture(autouse=True)
def extensions(install):
    install({"ml2core.agent.l3.extensions": [Sloppy, Strict]})


@pytest.mark.parametrize(
    ("ini", "names"),
    [
        ("", ["sloppy"]),
        ("[DEFAULT]\nextension_drivers =", []),
        ("[DEFAULT]\nextension_drivers = firewall", ["firewall"]),
        ("[agent]\nextension_drivers = firewall", ["firewall"]),
        ("[agent]\nextensions = fwaas_v2,strict", ["fwaas_v2", "strict"]),
        ("[DEFAULT]\nextension_drivers = firewall\n[agent]\nextensions = fwaas_v2", ["firewall"]),
    ],
)
def test_a_variants_defaults_give_way_to_either_spelling(ini, names, load, monkeypatch, bus):
    built = []

    monkeypatch.setattr(command, "_run", lambda args, build: built.append(build(load(ini), bus)))
    monkeypatch.setattr(sys, "argv", ["acme-agent"])
    assert l3_agent_variant("sloppy")() == 0
    assert built[0].extensions.names() == names


def test_a_misspelt_extension_stops_the_agent(load, bus):
    with pytest.raises(ConfigError, match="'firewal' is not one of: fip_qos, firewall, fwaas_v2"):
        L3Agent(load("[DEFAULT]\nextension_drivers = firewal"), bus)


def test_only_an_extension_that_asks_to_fail_closed_holds_ports_back(load, bus):
    agent = L3Agent(load("[agent]\nextensions = sloppy,strict"), bus)
    agent.extensions.initialize(bus, "l3", None, agent.resources)

    def guard(**answers):
        return agent.extensions.guard_ports(RequestContext(), answers)

    assert guard(sloppy=lambda: 1 / 0, strict=lambda: ["p"]) == ({"p"}, True)
    assert guard(sloppy=lambda: None, strict=lambda: 1 / 0) == (set(), False)
    agent.extensions.stop()
