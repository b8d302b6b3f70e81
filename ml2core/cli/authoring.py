"""ml2 drivers new, and ml2 drivers test"""

import argparse
import contextlib
import dataclasses
import difflib
import logging
import sys
from collections import Counter
from pathlib import Path

from ml2core import scaffold

from .command import CommandError, Subparsers, add_command, print_table


def add_commands(group: Subparsers) -> None:
    new = add_command(group, "new", new_driver)
    new.add_argument("name", metavar="NAME", help="the driver's name in the ini file")
    new.add_argument(
        "--kind",
        choices=scaffold.KINDS,
        default="mechanism",
        help="the kind of driver or plugin to write (default: %(default)s)",
    )
    test = add_command(group, "test", test_driver, table=True)
    test.add_argument("name", metavar="NAME", help="the driver's entry-point name")


def new_driver(args: argparse.Namespace) -> None:
    """Write ./NAME, a package with a working driver and its tests."""
    try:
        kind = scaffold.KINDS[args.kind]
        scaffold.write(Path(args.name), args.name, args.kind)
    except scaffold.ScaffoldError as error:
        raise CommandError(error) from None
    print(
        f"Wrote ./{args.name}. Install and test it:\n\n"
        f"    pip install -e ./{args.name}\n    pytest {args.name}\n\n"
        f"Then turn it on in the ini file:\n\n    [{kind.section}]\n    {kind.line(args.name)}"
    )


def test_driver(args: argparse.Namespace) -> int:
    """Check an installed driver against the contract, on a database of its own."""
    from ml2core.testing.contract import classes
    from ml2core.testing.contract.service import ServicePluginContract

    kinds = *classes.CONTRACTS, ServicePluginContract
    installed = {each: each._manager.installed() for each in kinds}
    contracts = [each() for each, names in installed.items() if args.name in names]
    if not contracts:
        names = sorted({name for names in installed.values() for name in names})
        close = difflib.get_close_matches(args.name.lower(), names, n=1)
        cure = f"Did you mean {close[0]}?" if close else "Install its package with pip."
        raise CommandError(
            f"no driver called {args.name!r} is installed. {cure} Installed: {', '.join(names)}."
        )
    # The kit provokes failures on purpose, and the server would log each.
    logging.getLogger().addHandler(logging.NullHandler())
    verdicts = []
    for contract in contracts:
        contract.driver, contract._sources = args.name, args.sources
        with contextlib.redirect_stdout(sys.stderr):
            verdicts += classes.examine(contract)
    failures = [verdict.detail for verdict in verdicts if verdict.result == "failed"]
    rows = [dataclasses.asdict(verdict) for verdict in verdicts]
    if args.json:
        print_table(args, rows, "")
    else:
        print_table(args, [r | {"detail": ""} if r["result"] == "failed" else r for r in rows], "")
        counts = sorted(Counter(verdict.result for verdict in verdicts).items())
        for paragraph in (*failures, ", ".join(f"{n} {result}" for result, n in counts)):
            print(f"\n{paragraph}")
    return 1 if failures else 0
