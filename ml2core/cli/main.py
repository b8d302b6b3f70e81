"""The entry point of the ml2 command."""

import argparse
import importlib
import logging
import os
import sys
from collections.abc import Sequence
from typing import Any

from ml2core.api import ApiError, ConfigError

from .command import CommandError, Parser, add_config_arguments
from .completion import answer_shell

# Each of these modules has add_commands(subparsers).
_COMMAND_MODULES = (
    "serve",
    "agent",
    "db",
    "config",
    "drivers",
    "journal",
    "explain",
    "topology",
    "placement",
    "policy",
    "lab",
    "completion",
)


class _PrintVersion(argparse.Action):
    """Unlike argparse's own, it looks the version up only when it is asked for."""

    def __call__(self, parser: argparse.ArgumentParser, *_: Any, **__: Any) -> None:
        from importlib.metadata import version

        print(f"ml2core {version('ml2core')}")
        parser.exit()


def build_parser() -> Parser:
    parser = Parser(
        prog="ml2", description="A network control plane with Neutron's API and ML2's drivers."
    )
    parser.add_argument("--version", action=_PrintVersion, nargs=0, help="print the release")
    add_config_arguments(parser, "leading_sources")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name in _COMMAND_MODULES:
        importlib.import_module(f".{name}", __package__).add_commands(commands)
    return parser


def main(argv: Sequence[str] | None = None, **presets: object) -> int:
    parser = build_parser()
    answer_shell(parser)
    args = parser.parse_args(argv, argparse.Namespace(**presets))
    args.sources = [*args.leading_sources, *args.sources]
    # oslo.config calls an option's older name deprecated; here both names stay.
    logging.getLogger("oslo_config").setLevel(logging.ERROR)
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
