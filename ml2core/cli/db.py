"""ml2 db"""

import argparse
import dataclasses

from . import db_import
from .command import CommandError, Subparsers, add_command, add_group, build_server, print_table


def add_commands(commands: Subparsers) -> None:
    group = add_group(commands, "db", "Create, upgrade, check or import the database.")
    add_command(group, "upgrade", upgrade)
    add_command(group, "current", current, table=True)
    add_command(group, "check", check)
    add_command(group, "verify", verify, table=True)
    db_import.add_to(group)


def upgrade(args: argparse.Namespace) -> None:
    """Create the schema or bring it up to date, drivers' own tables included."""
    schema = build_server(args).schema
    schema.upgrade()
    for version in schema.versions():
        print(f"The schema of {version.owner} is at revision {version.current}.")


def current(args: argparse.Namespace) -> None:
    """Show the revision that the database is at, and the one that the code needs."""
    versions = build_server(args).schema.versions()
    print_table(args, [dataclasses.asdict(version) for version in versions], "")


def check(args: argparse.Namespace) -> None:
    """Check that the schema is up to date. Exits with 1 if it is not."""
    build_server(args).schema.check()
    print("The schema is up to date.")


def verify(args: argparse.Namespace) -> None:
    """Check that the pools, indexes and references agree with the stored resources. Exits with 1 if
    they do not.
    """
    from ml2core.verify import faults

    server = build_server(args)
    server.schema.check()
    found = [dataclasses.asdict(fault) for fault in faults(server)]
    print_table(args, found, "The pools, indexes and references agree with the documents.")
    if found:
        raise CommandError(f"the database has {len(found)} fault{'s' * (len(found) > 1)}.")
