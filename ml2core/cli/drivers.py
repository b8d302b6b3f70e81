"""ml2 drivers"""

import argparse
import importlib.metadata

from .command import Subparsers, add_command, add_group, load_config, print_table


def add_commands(commands: Subparsers) -> None:
    group = add_group(commands, "drivers", "Work with drivers.")
    add_command(group, "list", list_drivers, table=True)


def list_drivers(args: argparse.Namespace) -> None:
    """Show the drivers that are installed, and which of them are turned on."""
    from ml2core import config
    from ml2core.config.options import SERVER_OPTIONS
    from ml2core.managers.drivers import MANAGER_CLASSES
    from ml2core.managers.loading import first_name

    conf = load_config(args)
    config.register(conf, SERVER_OPTIONS)
    rows = []
    for manager in MANAGER_CLASSES:
        enabled = manager.configured_names(conf)
        installed = {e.name: e for e in importlib.metadata.entry_points(group=manager.group)}
        for name in sorted({*installed, *enabled}):
            entry = installed.get(name)
            rows.append(
                {
                    "kind": manager.noun.split()[0],
                    "name": name,
                    "enabled": first_name(name) in enabled,
                    "package": entry.dist.name if entry and entry.dist else None,
                    "summary": _summary(entry) if entry else "not installed",
                }
            )
    print_table(args, rows, "No driver is installed.")


def _summary(entry: importlib.metadata.EntryPoint) -> str:
    try:
        return (entry.load().__doc__ or "").strip().partition("\n")[0]
    except Exception as error:
        return f"cannot be loaded: {type(error).__name__}: {error}"
