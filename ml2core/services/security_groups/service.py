"""Add security groups to a server."""

import functools
from collections.abc import Sequence

from ml2core.api import Bus
from ml2core.plugin.ml2 import Ml2Plugin
from ml2core.plugin.write import Edit, Write
from ml2core.rpc.server.publisher import Publisher

from . import members
from .groups import Groups
from .pushes import Pushes
from .rules import Rules


def attach(plugin: Ml2Plugin, bus: Bus, producer: Publisher) -> None:
    # Kept in step even while security groups are off, so that they can be turned on again.
    plugin.stores["port"].indexes.append(members.INDEX)
    if not plugin.conf.securitygroup.enable_security_group:
        return
    rules = Rules(plugin)
    groups = Groups(plugin, rules)
    groups.used_by.append(members.projects_in)
    plugin.add_resource(groups)
    plugin.add_resource(rules)
    plugin.ports.add_attributes("security groups", [members.ATTRIBUTE])
    plugin.ports.filters[members.ATTRIBUTE.name] = members.port_filter
    plugin.aliases["port-security-groups-filtering"] = "Finding the ports of a security group"
    plugin.preparers["port"].append(functools.partial(members.prepare, groups))
    plugin.preparers["network"].append(functools.partial(_make_default_groups, groups))
    producer.followers.append(Pushes(plugin, bus, producer))


def _make_default_groups(groups: Groups, write: Write, edits: Sequence[Edit]) -> None:
    """A project gets its default group with its first network, so no port's create pays for it."""
    if projects := {e.document["project_id"] for e in edits if e.document and not e.original}:
        groups.defaults(write, projects)
