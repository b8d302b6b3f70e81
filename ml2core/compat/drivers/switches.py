"""Checks that the two best-known switch drivers do not make for themselves."""

import difflib
import importlib
from collections.abc import Collection, Mapping
from importlib import metadata
from typing import Any

from oslo_config import cfg

from ml2core import config
from ml2core.api import ConfigError


def check_config(package: str, conf: cfg.ConfigOpts) -> None:
    sections = config.sections(conf)
    if package == "networking_generic_switch":
        known = metadata.entry_points(group="generic_switch.devices").names
        for section, options in sections.items():
            if section.startswith("genericswitch:"):
                _require(section, "device_type", options.get("device_type"), known)
    elif package == "networking_baremetal":
        known = metadata.entry_points(group="networking_baremetal.drivers").names
        for device in cfg.CONF.networking_baremetal.enabled_devices:
            _require(device, "driver", cfg.CONF[device].driver, known)
            # This declares the device's other options, which would otherwise count as ignored.
            importlib.import_module(f"{package}.common").driver_mgr(device).load_config()


def _require(section: str, option: str, value: str | None, known: Collection[str]) -> None:
    if value not in known:
        cause = f"{value!r} is not installed" if value else "it is required"
        close = difflib.get_close_matches(value or "", known, n=1)
        cure = f"Did you mean {close[0]}?" if close else f"Installed: {', '.join(sorted(known))}."
        raise ConfigError(f"[{section}] {option}: {cause}. {cure}")


def unsafe_link(profile: Mapping[str, Any]) -> str | None:
    """Drivers paste a link's `port_id` into a switch's command line, where a newline ends it."""
    links = profile.get("local_link_information") or []
    if not isinstance(links, list) or not all(isinstance(link, dict) for link in links):
        return "local_link_information in binding:profile must be a list of objects"
    for link in links:
        name = str(link.get("port_id"))
        if not name.isprintable() or any(character in name for character in ";|&`$\"'<>\\?"):
            return f"the port_id {name!r} in local_link_information is not an interface's name"
    return None
