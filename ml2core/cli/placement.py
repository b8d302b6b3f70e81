"""ml2 placement"""

from __future__ import annotations

import argparse
from typing import TYPE_CHECKING

from .command import CommandError, Subparsers, add_command, add_group, build_server, print_table

if TYPE_CHECKING:
    from ml2core.api import Document
    from ml2core.services.placement.service import PlacementService

_NOTHING = "No agent reports bandwidth."


def add_commands(commands: Subparsers) -> None:
    group = add_group(commands, "placement", "Compare the agents' bandwidth with Placement.")
    for run in (status, sync):
        parser = add_command(group, run.__name__, run, table=True)
        parser.add_argument("host", metavar="HOST", nargs="?", help="only this host's agents")


def status(args: argparse.Namespace) -> None:
    """Show what differs between the agents' reports and Placement, and each last error."""
    service, agents = _open(args)
    rows = []
    for agent in agents:
        found = service.compare(agent)
        rows.append(
            {
                "host": agent["host"],
                "agent_type": agent["agent_type"],
                "resources_synced": agent.get("resources_synced"),
                "differences": "; ".join([*found.differences, *found.errors]),
                "last_error": agent.get("resources_sync_error"),
            }
        )
    print_table(args, rows, _NOTHING)


def sync(args: argparse.Namespace) -> int:
    """Update Placement from the agents' reports now. Exits with 1 if an agent could not be
    synced.
    """
    service, agents = _open(args)
    rows = []
    for agent in agents:
        outcome = service.sync(agent)
        rows.append(
            {
                "host": agent["host"],
                "agent_type": agent["agent_type"],
                "resources_synced": not outcome.errors,
                "differences": "; ".join(outcome.differences),
                "error": "; ".join(outcome.errors) or None,
            }
        )
    print_table(args, rows, _NOTHING)
    return int(any(row["error"] for row in rows))


def _open(args: argparse.Namespace) -> tuple[PlacementService, list[Document]]:
    from ml2core.services.placement.service import PlacementService

    server = build_server(args)
    service = server.drivers.services.drivers.get("placement")
    if not isinstance(service, PlacementService):
        raise CommandError(
            "placement is not in [DEFAULT] service_plugins. Pass the server's --config-file."
        )
    server.schema.check()
    # The other drivers stay as they are, since some connect to their backend as they start.
    server.drivers.mechanisms.initialize(server.core, only=service.drivers())
    agents = service.agents()
    chosen = [agent for agent in agents if args.host in (None, agent["host"])]
    if args.host is not None and not chosen:
        hosts = ", ".join(sorted({agent["host"] for agent in agents})[:20]) or "none"
        raise CommandError(f"no agent on {args.host!r} reports bandwidth. Hosts that do: {hosts}.")
    return service, chosen
