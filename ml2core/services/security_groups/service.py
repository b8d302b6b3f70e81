"""The service plugin of security groups, which needs no entry in `service_plugins`."""

from collections.abc import Sequence

from ml2core.api import ResourceExtension, ServicePlugin

from . import pushes
from .groups import Groups
from .members import FirstNetwork, MemberRows, Members
from .rules import Rules


class SecurityGroupService(ServicePlugin):
    """Security groups and their rules."""

    def get_api_resources(self) -> Sequence[ResourceExtension]:
        if not self.core.conf.securitygroup.enable_security_group:
            return [MemberRows()]
        rules = Rules()
        groups = Groups(rules)
        return [groups, rules, MemberRows(), Members(groups), FirstNetwork(groups)]

    def initialize(self) -> None:
        if self.core.conf.securitygroup.enable_security_group:
            pushes.publish(self.core)
