import threading

import pytest
from oslo_config import cfg

from ml2core import config
from ml2core.agent import AgentExtension, AgentExtensionManager
from ml2core.api import ConfigError
from ml2core.config.options import AGENT_OPTIONS
from ml2core.rpc import topics
from ml2core.rpc.callbacks import ConsumerRegistry, Resource
from tests.processes import eventually

GROUP = "ml2core.agent.test.extensions"


class Widget(Resource):
    VERSION = "1.0"


class Base(AgentExtension):
    def greet(self, data):
        pass


class Good(Base):
    options = {"good": [cfg.IntOpt("size", default=1)]}

    def consume_api(self, agent_api):
        self.heard = [agent_api]

    def initialize(self, connection, driver_type):
        self.heard.append((driver_type, self.conf.good.size))

    def resource_handlers(self):
        return {Widget: self.pushed}

    def pushed(self, context, resource_type, resources, event):
        self.heard.append((resource_type, resources[0].id, event))

    def greet(self, data):
        return data


class Raising(Good):
    def pushed(self, *_):
        raise RuntimeError

    def greet(self, data):
        data.clear()
        raise SystemExit


class Hanging(Good):
    def consume_api(self, agent_api):
        super().consume_api(agent_api)
        self.release = threading.Event()

    def pushed(self, *_):
        self.release.wait()

    greet = pushed


class Stillborn(Base):
    def initialize(self, connection, driver_type):
        raise RuntimeError


class Misconfigured(Base):
    def initialize(self, connection, driver_type):
        raise ConfigError("set the size")


class Stranger(AgentExtension):
    pass


@pytest.fixture
def start(load, bus, install):
    install({GROUP: (Good, Raising, Hanging, Stillborn, Misconfigured, Stranger)})
    managers = []

    def start(*names):
        conf = load("[agent]\nextension_timeout = 0.5\n[good]\nsize = 3")
        config.register(conf, AGENT_OPTIONS)
        managers.append(AgentExtensionManager(conf, GROUP, names, Base))
        managers[-1].initialize(bus, "acme", "the api", ConsumerRegistry(bus))
        return managers[-1]

    yield start
    for manager in managers:
        manager.stop()


def test_a_push_reaches_an_extension_whatever_the_others_do(start, bus):
    manager = start("raising", "hanging", "good")
    eventually(lambda: len(manager.active_names()) == 3)
    pushed = {"resource_list": [Widget(id="w").obj_to_primitive()], "event_type": "updated"}
    bus.cast(None, topics.resource_topic("Widget", "1.0"), "push", pushed, fanout=True)
    good = manager["good"].obj
    eventually(lambda: good.heard == ["the api", ("acme", 3), ("Widget", "w", "updated")])
    manager["hanging"].obj.release.set()


def test_one_that_raises_or_hangs_harms_no_other(start):
    manager = start("raising", "stillborn", "hanging", "good")
    eventually(lambda: manager.active_names() == ["raising", "hanging", "good"])
    answers = manager.call("greet", {"hello": 1})
    assert answers["good"].result(10) == {"hello": 1}
    assert isinstance(answers["raising"].exception(10), SystemExit)
    assert not answers["hanging"].done()
    eventually(lambda: manager.active_names() == ["raising", "good"])
    manager["hanging"].obj.release.set()
    eventually(lambda: manager.active_names() == ["raising", "hanging", "good"])


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("godo", "'godo' is not one of: good,"),
        ("stranger", "not a subclass of Base"),
        ("misconfigured", "size"),
    ],
)
def test_a_mistake_in_the_configuration_stops_the_start(start, name, message):
    with pytest.raises(ConfigError, match=message):
        start(name)
