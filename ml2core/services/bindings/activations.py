"""Tell Neutron's agents of an activation. Ours need only the `port_update` that comes with it."""

from collections.abc import Sequence

from ml2core.api import Change, Core, Document, Recipient, Write
from ml2core.rpc import topics

_KIND = "port_binding"


def announce(write: Write, port: Document, host: str) -> None:
    """`port` is still on the host that it leaves."""
    facts = {
        "id": port["id"],
        "network_id": port["network_id"],
        "host": host,
        "former_host": port["binding:host_id"],
    }
    request = write.context.to_dict()
    write.announce(Change(kind=_KIND, operation="update", current=facts, request=request))


class Activations(Recipient):
    name = "binding-activations"

    def __init__(self, core: Core) -> None:
        self._core = core

    def wants(self, change: Change) -> bool:
        topics_used = (topics.BINDING_ACTIVATE, topics.BINDING_DEACTIVATE)
        return change.kind == _KIND and any(map(self._core.bus.is_heard, topics_used))

    def deliver(self, changes: Sequence[Change]) -> None:
        for change in changes:
            facts = change.current
            left = {"host": facts["former_host"], "network_id": facts["network_id"]}
            self._cast(change, topics.BINDING_DEACTIVATE, "binding_deactivate", **left)
            self._cast(change, topics.BINDING_ACTIVATE, "binding_activate", host=facts["host"])

    def _cast(self, change: Change, topic: str, method: str, **more: str) -> None:
        arguments = {"port_id": change.current["id"], **more}
        self._core.bus.cast(change.context, topic, method, arguments, version="1.5", fanout=True)
