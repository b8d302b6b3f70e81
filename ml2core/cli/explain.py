"""ml2 explain"""

import argparse
import dataclasses

from .command import Subparsers, add_command, build_server, print_json, printable


def add_commands(commands: Subparsers) -> None:
    parser = add_command(commands, "explain", explain, table=True)
    parser.add_argument("port", metavar="PORT", help="the port's id or name")


def explain(args: argparse.Namespace) -> None:
    """Say why a port is, or is not, bound and active."""
    from ml2core.plugin.binding.explain import explain

    server = build_server(args)
    server.schema.check()
    explanation = explain(server.engine, args.port)
    if args.json:
        print_json(dataclasses.asdict(explanation))
    else:
        print("\n".join(map(printable, explanation.lines)))
