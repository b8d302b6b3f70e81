"""ml2 journal"""

from __future__ import annotations

import argparse
import dataclasses
import sys
from typing import TYPE_CHECKING

from .command import CommandError, Subparsers, add_command, add_group, build_server, print_table

if TYPE_CHECKING:
    from ml2core.journal.backlog import Backlog, Selection
    from ml2core.server import Server

_TABLE_ROWS = 50


def add_commands(commands: Subparsers) -> None:
    group = add_group(commands, "journal", "List, retry or drop drivers' pending calls.")
    parser = add_command(group, "list", list_calls, table=True)
    parser.add_argument("--driver", type=_name, metavar="NAME", help="only this driver's calls")
    parser.add_argument(
        "--limit",
        type=_number,
        metavar="N",
        help=f"only each driver's oldest N calls (default: {_TABLE_ROWS}; all with --json)",
    )
    for name, run in (("retry", retry), ("drop", drop)):
        parser = add_command(group, name, run)
        parser.add_argument("ids", nargs="*", type=_number, metavar="ID", help="a call's id")
        parser.add_argument("--driver", type=_name, metavar="NAME", help="this driver's calls")
        parser.add_argument("--all", action="store_true", help="every driver's calls")


def _number(text: str) -> int:
    if not (text.isdecimal() and len(text) < 19 and int(text)):
        raise argparse.ArgumentTypeError(f"{text!r} is not a positive number of up to 18 digits")
    return int(text)


def _name(text: str) -> str:
    from ml2core.managers.mechanism_manager import MechanismManager

    if not (text and text.isprintable()):
        raise argparse.ArgumentTypeError(f"{text!r} is not a driver's name")
    return MechanismManager.first_names([text])[0]


def list_calls(args: argparse.Namespace) -> None:
    """List each driver's pending calls, with their age and last error."""
    from ml2core.engine.write import timestamp
    from ml2core.journal.backlog import Selection

    server, backlog = _open(args)
    limit = args.limit or (None if args.json else _TABLE_ROWS)
    rows, summaries = [], []
    for owed in backlog.by_driver(Selection(driver=args.driver)):
        configured = owed.driver in server.engine.journal.recipients
        name = owed.driver if configured else f"{owed.driver} (not configured)"
        calls = backlog.calls(Selection(driver=owed.driver), limit)
        for call in calls:
            row = dataclasses.asdict(call) | {"since": timestamp(call.since)}
            rows.append(row | ({"configured": configured} if args.json else {"driver": name}))
        shown = f" The oldest {limit} are shown; see --limit." if owed.calls > len(calls) else ""
        summaries.append(
            f"{name} has {_calls(owed.calls)} pending, the oldest for {owed.oldest_seconds:.0f} "
            f"s: {owed.failing} failed, {owed.parked} parked.{shown}"
        )
    print_table(args, rows, "No call is pending.")
    if summaries and not args.json:
        print("", *summaries, sep="\n")


def retry(args: argparse.Namespace) -> None:
    """Have the servers deliver parked and failing calls now."""
    server, backlog, selection = _choose(args)
    for call in backlog.calls(selection) if args.ids else ():
        if call.state == "waiting":
            raise CommandError(
                f"call {call.id} waits for call {call.waits_for}; retry or drop that one."
            )
    print(f"{_calls(backlog.retry(selection))} made due.")
    for owed in backlog.by_driver(selection):
        if owed.driver not in server.engine.journal.recipients:
            print(f"{owed.driver} is not configured, so no server calls it.", file=sys.stderr)


def drop(args: argparse.Namespace) -> None:
    """Delete pending calls permanently, so that the calls that they block can go ahead."""
    _, backlog, selection = _choose(args)
    print(f"{_calls(backlog.drop(selection))} dropped.")
    if running := backlog.calls(dataclasses.replace(selection, states=["running"])):
        raise CommandError(
            f"{_calls(len(running))} not dropped while running, such as {running[0].id}. "
            "Try again when the hook has ended."
        )


def _open(args: argparse.Namespace) -> tuple[Server, Backlog]:
    from ml2core.journal.backlog import Backlog

    server = build_server(args)
    server.schema.check()
    backlog = Backlog(server.database)
    known = {*server.engine.journal.recipients, *backlog.drivers()}
    if args.driver and args.driver not in known:
        raise CommandError(
            f"no driver {args.driver!r} is configured or has a pending call. There are: "
            f"{', '.join(sorted(known)) or 'none'}."
        )
    return server, backlog


def _choose(args: argparse.Namespace) -> tuple[Server, Backlog, Selection]:
    from ml2core.journal.backlog import Selection

    if not (args.ids or args.driver or args.all) or (args.ids and args.all):
        raise CommandError("name the calls by their ids, by --driver NAME or by --all.")
    server, backlog = _open(args)
    selection = Selection(ids=args.ids, driver=args.driver)
    if missing := args.ids and set(args.ids) - {call.id for call in backlog.calls(selection)}:
        whom = f" for {args.driver}" if args.driver else ""
        raise CommandError(f"call {min(missing)} is not pending{whom}. See `ml2 journal list`.")
    return server, backlog, selection


def _calls(count: int) -> str:
    return f"{count} call{'' if count == 1 else 's'}"
