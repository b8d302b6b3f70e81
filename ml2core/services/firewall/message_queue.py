"""The `message_queue` notification driver."""

from ml2core.api import FirewallNotificationDriver, RequestContext, ResourceDict
from ml2core.rpc import topics


class MessageQueueDriver(FirewallNotificationDriver):
    """Pushes each group to the agents, as a `FirewallGroup`."""

    informs_agents = True

    def create_firewall_group(self, context: RequestContext, group: ResourceDict) -> None:
        self._push(context, group, "created")

    def update_firewall_group(self, context: RequestContext, group: ResourceDict) -> None:
        self._push(context, group, "updated")

    def delete_firewall_group(self, context: RequestContext, group: ResourceDict) -> None:
        self._push(context, group, "deleted")

    def _push(self, context: RequestContext, group: ResourceDict, event: str) -> None:
        if self.core.bus.is_heard(topics.resource_topic("FirewallGroup")):
            from ml2core.rpc.callbacks import FirewallGroup

            self.core.producer.push([FirewallGroup.from_document(group)], event, context)
