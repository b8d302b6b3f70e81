"""ml2 db import"""

import argparse
import importlib.util
import sys
from collections.abc import Mapping
from typing import Any

from .command import CommandError, Subparsers, add_command, build_server, print_json, printable

_IDS_SHOWN = 20
_ROWS_A_LINE = 10_000


def add_to(group: Subparsers) -> None:
    parser = add_command(group, "import", run, table=True)
    parser.add_argument(
        "url", metavar="URL", help="Neutron's [database] connection, or - to read it from stdin"
    )
    parser.add_argument(
        "--dry-run", action="store_true", help="report what an import would do, and change nothing"
    )
    parser.add_argument(
        "--leave-behind",
        action="extend",
        type=lambda names: names.split(","),
        default=[],
        metavar="FEATURE,...",
        help="import without these features; --dry-run lists their names",
    )


def run(args: argparse.Namespace) -> int:
    """Copy a cloud from Neutron's database into this server's empty one."""
    if not importlib.util.find_spec("ml2core.compat"):
        raise CommandError(
            "this installation lacks ml2core.compat, which reads Neutron's database."
        )
    from ml2core.compat.database import import_cloud, rehearse

    url = sys.stdin.readline().strip() if args.url == "-" else args.url
    server = build_server(args)
    try:
        work = rehearse if args.dry_run else import_cloud
        report = work(server, url, args.leave_behind, _show_progress).as_json()
    finally:
        server.database.close()
    possible = not report["obstacles"]
    if args.json:
        print_json({"possible": possible, "imported": possible and not args.dry_run} | report)
    else:
        _print_report(report, args)
    if not possible:
        names = ", ".join(dict.fromkeys(each["feature"] for each in report["obstacles"]))
        raise CommandError(
            f"nothing was imported. These features cannot be imported: {printable(names)}."
        )
    return 0


def _show_progress(table: str, done: int, total: int) -> None:
    if done == total or done % _ROWS_A_LINE == 0:
        print(f"Read {done:,} of {total:,} rows of {table}", file=sys.stderr, flush=True)


def _print_report(report: Mapping[str, Any], args: argparse.Namespace) -> None:
    print(f"Neutron {report['release']}, at {report['source']}\n")
    for heading, key in (("Left behind", "left_behind"), ("Cannot be imported", "obstacles")):
        for each in report[key]:
            _print_loss(heading, each, is_obstacle=key == "obstacles")
    for warning in report["warnings"]:
        print(f"Warning: {printable(warning)}\n")
    if report["obstacles"] and not args.dry_run:
        return
    for kind, count in report["counts"].items():
        print(f"{count:>9,}  {kind}")
    if not args.dry_run:
        print("\nThe import is complete.")
    elif not report["obstacles"]:
        print("\nThis cloud can be imported. Nothing was changed.")


def _print_loss(heading: str, loss: Mapping[str, Any], *, is_obstacle: bool) -> None:
    lines = [f"{heading}: {loss['feature']}", f"  {loss['loss']}"]
    for what, ids in loss["ids"].items():
        lines += [f"    {what} {each}" for each in ids[:_IDS_SHOWN]]
        if len(ids) > _IDS_SHOWN:
            lines.append(f"    and {len(ids) - _IDS_SHOWN:,} more, which --json lists")
    if is_obstacle and loss["cure"]:
        lines.append(f"  {loss['cure']}")
    if is_obstacle and loss["can_leave_behind"]:
        lines.append(f"  To go on without it, add --leave-behind {loss['feature']}")
    print(*map(printable, lines), "", sep="\n")
