"""ml2 drivers"""

from __future__ import annotations

import argparse
from typing import TYPE_CHECKING

from . import authoring, resync
from .command import Subparsers, add_command, add_group, load_config, print_table

if TYPE_CHECKING:
    from oslo_config import cfg

    from ml2core.managers.loading import Installed


def add_commands(commands: Subparsers) -> None:
    group = add_group(commands, "drivers", "Work with drivers.")
    add_command(group, "list", list_drivers, table=True)
    resync.add_commands(group)
    authoring.add_commands(group)


def list_drivers(args: argparse.Namespace) -> None:
    """Show the drivers that are installed, and which of them are turned on."""
    from ml2core import config
    from ml2core.config.options import SERVER_OPTIONS
    from ml2core.managers.drivers import MANAGER_CLASSES

    conf = load_config(args)
    config.register(conf, SERVER_OPTIONS)
    rows = []
    for manager in MANAGER_CLASSES:
        enabled = manager.configured_names(conf)
        installed = manager.installed()
        for name in sorted({*installed, *enabled}):
            found = installed.get(name)
            rows.append(
                {
                    "kind": manager.noun.split()[0],
                    "name": name,
                    "enabled": manager.first_names([name])[0] in enabled,
                    "package": found.entry.dist.name if found and found.entry.dist else None,
                    "summary": _summary(found, conf) if found else "not installed",
                }
            )
    print_table(args, rows, "No driver is installed.")


def _summary(found: Installed, conf: cfg.ConfigOpts) -> str:
    try:
        described = found.build(conf) if found.adapter else found.entry.load()
        return (described.__doc__ or "").strip().partition("\n")[0]
    except Exception as error:
        return f"cannot be loaded: {type(error).__name__}: {error}"
