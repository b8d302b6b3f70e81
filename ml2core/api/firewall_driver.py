"""How the firewall plugin tells whatever enforces its groups."""

from .contexts import RequestContext, ResourceDict
from .driver import Driver


class FirewallNotificationDriver(Driver):
    """An entry point in `ml2core.firewall.notification_drivers`.

    The journal makes these calls in the background, in order for each group, and repeats one that
    raises. `group` is the latest state, with its `ingress_rule_list` and `egress_rule_list`.
    """

    #: It gives the groups to the L3 agents. Unless one does, `ml2 explain` cannot know what passes.
    informs_agents: bool = False

    def create_firewall_group(self, context: RequestContext, group: ResourceDict) -> None:
        """A group has been created."""

    def update_firewall_group(self, context: RequestContext, group: ResourceDict) -> None:
        """A group, one of its policies or one of their rules has changed."""

    def delete_firewall_group(self, context: RequestContext, group: ResourceDict) -> None:
        """A group has been deleted."""
