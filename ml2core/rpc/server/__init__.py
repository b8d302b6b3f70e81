"""The server's end of the bus. Agents and drivers never import it."""

from ml2core.plugin.ml2 import Ml2Plugin

from .. import topics
from ..bus import MessageBus
from .agents import AgentCalls
from .devices import DeviceCalls
from .notices import Notices
from .publisher import Publisher
from .wiring import HostPorts, Networks

__all__ = ["Publisher", "connect"]


def connect(plugin: Ml2Plugin, bus: MessageBus, publisher: Publisher) -> None:
    """Answer agents' calls, and tell them of changes. It opens no connection."""
    publisher.add_feed(HostPorts(plugin.engine))
    publisher.add_feed(Networks(plugin.engine))
    plugin.engine.journal.add_recipient(publisher.feeds)
    plugin.engine.journal.add_recipient(publisher)
    plugin.engine.journal.add_recipient(Notices(plugin, bus))
    agents = AgentCalls(plugin)
    # The versions are those of Neutron's endpoints, which its agents ask for.
    bus.serve(topics.REPORTS, agents.methods, version="1.4")
    bus.serve(topics.PLUGIN, agents.methods, version="1.4")
    bus.serve(topics.PLUGIN, DeviceCalls(plugin).methods, version="1.9")
    bus.serve(topics.PLUGIN, (publisher.pull, publisher.bulk_pull), version="1.1")
    bus.serve(topics.PLUGIN, publisher.feeds.methods)
