"""ml2 drivers resync"""

from __future__ import annotations

import argparse
import contextlib
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING

from .command import CommandError, Subparsers, add_command, build_server, printable

if TYPE_CHECKING:
    from ml2core.journal.backlog import Backlog
    from ml2core.server import Server

# Servers look for calls to deliver every second.
_TAKE_UP_SECONDS = 3


def add_commands(drivers: Subparsers) -> None:
    parser = add_command(drivers, "resync", resync)
    parser.add_argument("name", metavar="NAME", help="a name in [ml2] mechanism_drivers")
    parser.add_argument(
        "--patience",
        type=float,
        default=15,
        metavar="SECONDS",
        help="how long to wait for a driver that keeps failing (default: %(default)s)",
    )


def resync(args: argparse.Namespace) -> None:
    """Replay every resource to one mechanism driver."""
    from rich import progress

    from ml2core.api import RequestContext
    from ml2core.journal.backlog import Backlog, Selection
    from ml2core.managers.loading import first_name
    from ml2core.plugin.resync import queue_everything

    server = build_server(args)
    configured = server.drivers.mechanisms.drivers
    if (name := first_name(args.name, configured)) not in configured:
        raise CommandError(
            f"{args.name!r} is not in [ml2] mechanism_drivers, which has: "
            f"{', '.join(configured) or 'none'}."
        )
    server.schema.check()
    context, total = RequestContext(), 0
    columns = (*progress.Progress.get_default_columns(), progress.MofNCompleteColumn())
    with contextlib.ExitStack() as stack:
        stack.callback(server.stop)
        server.initialize()
        bar = stack.enter_context(progress.Progress(*columns))
        task = bar.add_task("Queueing", total=None)
        # The replay comes after the calls that are already pending, so retry those now.
        Backlog(server.database).retry(Selection(driver=name), parked=False)
        for queued in queue_everything(server.engine, context, name):
            total += queued
            bar.update(task, completed=total)
        bar.reset(task, description="Delivering", total=total)
        for left in _follow(server, name, context.request_id, args.patience, stack):
            bar.update(task, completed=total - left)
    print(f"Driver {name} is in sync: {total} calls were delivered.")


def _follow(
    server: Server, name: str, request_id: str, patience: float, stack: contextlib.ExitStack
) -> Iterator[int]:
    """Yields the number of the request's calls that are left, until it is 0."""
    from ml2core.journal.backlog import Backlog, Selection
    from ml2core.journal.sweep import Sweep

    backlog, sweep = Backlog(server.database), None
    ours = Selection(driver=name, request_id=request_id)
    last, moved_at = None, time.monotonic()
    while owed := backlog.by_driver(ours):
        yield owed[0].calls
        # An earlier backlog that shrinks is progress too, since the replay waits for it.
        oldest = [call.id for call in backlog.calls(Selection(driver=name), limit=1)]
        if last != (last := (owed[0].calls, oldest)):
            moved_at = time.monotonic()
        idle = time.monotonic() - moved_at
        if sweep is None and idle > _TAKE_UP_SECONDS and backlog.is_neglected(name):
            print("No server is delivering the calls, so this command delivers them.")
            sweep = Sweep(server.engine.journal, only=[name])
            stack.callback(sweep.wait)
            stack.callback(sweep.stop)
            sweep.start()
            moved_at = time.monotonic()
        elif idle > max(patience, _TAKE_UP_SECONDS):
            _refuse_failing(backlog, name, owed[0].calls)
        time.sleep(0.25)
    yield 0


def _refuse_failing(backlog: Backlog, name: str, left: int) -> None:
    """Fail if the driver keeps failing. A hook that is only slow is waited for."""
    from ml2core.journal.backlog import Selection

    for call in backlog.calls(Selection(driver=name, states=["retrying", "parked"]), limit=1):
        raise CommandError(
            f"driver {name} keeps failing. Call {call.id}, {call.hook} for {call.resource_id}, is "
            f"{call.state}: {printable(call.last_error)}. The {left} calls that are left stay "
            f"queued; see `ml2 journal list --driver {name}`."
        )
