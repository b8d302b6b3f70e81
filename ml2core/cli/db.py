"""ml2 db"""

import argparse
import dataclasses

from .command import Subparsers, add_command, add_group, build_server, print_table


def add_commands(commands: Subparsers) -> None:
    group = add_group(commands, "db", "Look after the database's schema.")
    add_command(group, "upgrade", upgrade)
    add_command(group, "current", current, table=True)
    add_command(group, "check", check)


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
    """Fail unless the schema is the one that the code needs."""
    build_server(args).schema.check()
    print("The schema is up to date.")
