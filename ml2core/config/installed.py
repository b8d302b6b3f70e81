"""Find the options of the core, the agents and the installed drivers, without starting any."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass
from importlib import metadata

from oslo_config import cfg

from .metadata import OVN_METADATA_OPTIONS
from .options import AGENT_OPTIONS, COMMON_OPTIONS, SERVER_OPTIONS
from .values import Options

LOG = logging.getLogger(__name__)

# The option that turns a server's plugin on. An agent's plugins always count as on, since the
# files of server and agents cannot be told apart.
_SWITCHES = {
    "ml2core.type_drivers": ("ml2", "type_drivers"),
    "ml2core.mechanism_drivers": ("ml2", "mechanism_drivers"),
    "ml2core.extension_drivers": ("ml2", "extension_drivers"),
    "ml2core.service_plugins": ("DEFAULT", "service_plugins"),
}


@dataclass(frozen=True)
class Owner:
    """A part of ml2core, or a plugin, with the options that it declares."""

    options: Options
    name: str = ""
    #: The section and option that must list `name` for these options to count.
    switch: tuple[str, str] | None = None

    def is_on(self, conf: cfg.ConfigOpts) -> bool:
        if self.switch is None:
            return True
        section, option = self.switch
        try:
            return self.name in (conf if section == "DEFAULT" else conf[section])[option]
        except (cfg.Error, ValueError):
            return False


def owners(*, light: bool = False) -> Iterator[Owner]:
    """`light` leaves out other packages, and agents' extensions, which import the message bus."""
    yield from map(Owner, (COMMON_OPTIONS, SERVER_OPTIONS, AGENT_OPTIONS))
    points = metadata.distribution("ml2core").entry_points if light else metadata.entry_points()
    for group in sorted(points.groups, key=lambda group: (group not in _SWITCHES, group)):
        if not group.startswith("ml2core.") or (light and group.endswith(".extensions")):
            continue
        for point in sorted(points.select(group=group), key=_usual_name_first):
            try:
                options = getattr(point.load(), "options", None)
            except Exception as error:
                # It matters only if it is turned on, and then loading it says why it failed.
                LOG.debug("Cannot read the options of %s: %s", point.name, type(error).__name__)
                continue
            if options:
                is_always_on = point.name.startswith("ml2core-")
                yield Owner(options, point.name, None if is_always_on else _SWITCHES.get(group))
    # Last, so that the drivers that share these options describe them.
    yield Owner(OVN_METADATA_OPTIONS)


def _usual_name_first(point: metadata.EntryPoint) -> tuple[bool, str]:
    """Names such as ovn-router and firewall_v2 are variants of a plugin with a plainer name."""
    return "-" in point.name or point.name.endswith("_v2"), point.name
