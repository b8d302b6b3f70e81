"""What the subcommands share: their arguments, their configuration and their tables."""

from __future__ import annotations

import argparse
import json
import logging
import re
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NoReturn, TypeAlias

if TYPE_CHECKING:
    from oslo_config import cfg

    from ml2core.server import Server

Subparsers: TypeAlias = "argparse._SubParsersAction[Parser]"


class CommandError(Exception):
    """The command cannot do what was asked. The message is shown without a traceback."""


class Parser(argparse.ArgumentParser):
    """It takes no shortened flags, since a later release's new flag could make them ambiguous."""

    def __init__(self, **settings: Any) -> None:
        super().__init__(allow_abbrev=False, **settings)

    def error(self, message: str) -> NoReturn:
        """Hide passwords: argparse repeats arguments that it does not know, and one may be
        a URL.
        """
        super().error(re.sub(r"://.*@", "://***@", message))


def add_group(parent: Subparsers, name: str, summary: str) -> Subparsers:
    parser = parent.add_parser(name, help=summary, description=summary)
    return parser.add_subparsers(required=True, metavar="COMMAND")


def add_command(
    parent: Subparsers,
    name: str,
    run: Callable[[argparse.Namespace], int | None],
    *,
    table: bool = False,
) -> argparse.ArgumentParser:
    """Add a command, described by the docstring of `run`, which returns the exit status."""
    parser = parent.add_parser(name, help=run.__doc__, description=run.__doc__)
    parser.set_defaults(run=run)
    add_config_arguments(parser, "sources")
    if table:
        parser.add_argument("--json", action="store_true", help="print JSON")
    return parser


def add_config_arguments(parser: argparse.ArgumentParser, dest: str) -> None:
    for flag, metavar, summary in (
        ("--config-file", "FILE", "an ini file; repeat it, and later files win"),
        ("--config-dir", "DIR", "a folder of *.conf files"),
    ):
        # One list for both flags, since their order decides which value wins.
        parser.add_argument(
            flag,
            dest=dest,
            action="append",
            default=[],
            type=f"{flag}={{}}".format,
            metavar=metavar,
            help=summary,
        )


def load_config(args: argparse.Namespace, *, daemon: bool = False) -> cfg.ConfigOpts:
    """Parse into the global `cfg.CONF`, where drivers from the OpenStack world look."""
    from oslo_config import cfg

    from ml2core import config, logs

    conf = config.load(args.sources, cfg.CONF)
    logs.setup(conf, logging.INFO if daemon else logging.WARNING, to_file=daemon)
    return conf


def build_server(args: argparse.Namespace) -> Server:
    """A server for a one-off command: its drivers are loaded, but not initialized."""
    from ml2core.server import Server, load_drivers

    conf = load_config(args)
    return Server(conf, load_drivers(conf))


def print_json(value: Any) -> None:
    print(json.dumps(value, indent=2))


def printable(text: object) -> str:
    """Users' text, made safe for a terminal: it has no control characters."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in str(text))


def print_table(args: argparse.Namespace, rows: Sequence[Mapping[str, Any]], empty: str) -> None:
    """Print rows that share their keys, or `empty` if there are none."""
    if args.json:
        print_json(rows)
        return
    if not rows:
        print(empty)
        return
    from rich import box
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    columns = (Column(key.replace("_", " "), overflow="fold") for key in rows[0])
    table = Table(*columns, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for row in rows:
        table.add_row(*(Text(_cell(value)) for value in row.values()))
    # In a pipe a row stays on one line, so that grep finds it whole.
    Console(width=None if Console().is_terminal else 10_000).print(table)


def _cell(value: object) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    return "" if value is None else printable(value)
