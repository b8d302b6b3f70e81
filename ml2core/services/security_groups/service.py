"""The service plugin of security groups, which needs no entry in `service_plugins`."""

from collections.abc import Sequence

from ml2core.api import ResourceExtension, ServicePlugin

from ..listed_rule import Listing
from . import feeds, pushes
from .address_groups import AddressGroups
from .default_rules import DefaultRules
from .groups import Groups
from .members import FirstNetwork, MemberRows, Members
from .rules import Rules


class SecurityGroupService(ServicePlugin):
    """Security groups, their rules, and the address groups that those name."""

    def get_api_resources(self) -> Sequence[ResourceExtension]:
        if not self.core.conf.securitygroup.enable_security_group:
            return [MemberRows()]
        rules, default_rules = Rules(), DefaultRules()
        groups = Groups(rules, default_rules)
        resources = groups, rules, default_rules, AddressGroups(), Listing(rules)
        return [*resources, MemberRows(), Members(groups), FirstNetwork(groups)]

    def initialize(self) -> None:
        if self.core.conf.securitygroup.enable_security_group:
            pushes.publish(self.core)
            for feed in (feeds.GroupRules, feeds.GroupMembers, feeds.Addresses):
                self.core.producer.add_feed(feed(self.core.store))
