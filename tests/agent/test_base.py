import threading

import pytest

from ml2core.agent import Agent, Work
from ml2core.api import ServiceUnavailable
from ml2core.rpc import topics
from tests.processes import eventually


class Recorder(Agent):
    agent_type = "Test agent"
    binary = "test"

    def initialize(self):
        self.learnt, self.applied, self.attempts = [], [], 0
        self.reachable = True
        self.gate = threading.Event()
        self.gate.set()

    def configurations(self):
        return {"colour": "red"}

    def learn(self, work):
        self.attempts += 1
        self.gate.wait()
        if not self.reachable:
            raise ServiceUnavailable("down")
        self.learnt.append(work)

    def apply(self, repair):
        self.applied.append(repair)


@pytest.fixture
def start(load, bus):
    agents = []

    def start(options="", cls=Recorder):
        agents.append(cls(load(f"[DEFAULT]\nhost = h1\n[agent]\n{options}"), bus))
        agents[-1].start()
        return agents[-1]

    yield start
    for agent in agents:
        agent.stop()


def test_the_first_pass_asks_for_everything_and_repairs(start):
    agent = start()
    eventually(lambda: agent.applied)
    assert (agent.learnt[0], agent.applied[0]) == (Work(resync=True), True)


def test_marks_made_during_a_pass_form_one_batch(start):
    agent = start()
    eventually(lambda: agent.applied)
    agent.gate.clear()
    agent.mark("a")
    eventually(lambda: agent.attempts == 2)
    agent.mark("b")
    agent.mark("c", "b")
    agent.gate.set()
    eventually(lambda: len(agent.applied) == 3)
    assert [work.marked for work in agent.learnt[1:]] == [{"a"}, {"b", "c"}]
    assert agent.applied == [True, False, False]


def test_the_host_is_untouched_until_the_server_has_answered(start):
    class Unlucky(Recorder):
        def initialize(self):
            super().initialize()
            self.reachable = False

    agent = start(cls=Unlucky)
    agent.mark("a")
    eventually(lambda: agent.attempts >= 2)
    assert agent.applied == []
    agent.reachable = True
    eventually(lambda: agent.applied)
    assert agent.learnt[0] == Work(resync=True, marked=frozenset("a"))


def test_repair_goes_on_while_the_server_is_down(start):
    agent = start("repair_interval = 0.1\nresync_interval = 0.1")
    eventually(lambda: len(agent.learnt) >= 2 and agent.learnt[-1].resync)
    agent.reachable = False
    agent.applied.clear()
    eventually(lambda: agent.applied.count(True) >= 2)


def test_heartbeats_flag_the_start_once_and_resync_when_revived(start, bus):
    states, answers = [], ["new", "alive"]

    def report_state(context, agent_state, time):
        states.append(agent_state["agent_state"])
        return answers[min(len(states), len(answers)) - 1]

    bus.serve(topics.REPORTS, [report_state])
    agent = start("report_interval = 0.1")
    eventually(lambda: len(states) >= 3)
    assert [state.get("start_flag") for state in states[:3]] == [True, None, None]
    assert states[0]["configurations"] == {"colour": "red"}
    assert (states[0]["host"], states[0]["agent_type"]) == ("h1", "Test agent")
    assert "Port" in states[0]["resource_versions"]
    agent.learnt.clear()
    answers.append("revived")
    eventually(lambda: Work(resync=True) in agent.learnt)
