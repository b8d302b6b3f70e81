"""The entry point of the ml2 command."""

import argparse
import importlib
import os
import sys
from collections.abc import Sequence

from ml2core.api import ApiError, ConfigError

from .command import CommandError, add_config_arguments

# Each of these modules has add_commands(subparsers).
_COMMAND_MODULES = (
    "serve",
    "agent",
    "db",
    "config",
    "drivers",
    "journal",
    "explain",
    "placement",
    "policy",
    "lab",
)


def main(argv: Sequence[str] | None = None, **presets: object) -> int:
    parser = argparse.ArgumentParser(
        prog="ml2", description="A network control plane with Neutron's API and ML2's drivers."
    )
    add_config_arguments(parser, "leading_sources")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name in _COMMAND_MODULES:
        importlib.import_module(f".{name}", __package__).add_commands(commands)
    args = parser.parse_args(argv, argparse.Namespace(**presets))
    try:
        return args.run(args) or 0
    except (ApiError, CommandError, ConfigError) as error:
        print(f"ml2: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:
        # The reader has gone, as after `| head`; keep the final flush from complaining too.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
