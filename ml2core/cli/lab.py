"""ml2 lab: a small cloud on this machine."""

from __future__ import annotations

import argparse
import contextlib
import functools
import os
import signal
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from .command import CommandError, Subparsers, add_command, add_group, print_json, printable

if TYPE_CHECKING:
    from ml2core.lab.layout import Lab

_Run = Callable[[argparse.Namespace], None]


def add_commands(subparsers: Subparsers) -> None:
    group = add_group(subparsers, "lab", "Run a small cloud in network namespaces.")

    def add(name: str, run: _Run, *, table: bool = False) -> argparse.ArgumentParser:
        parser = add_command(group, name, _without_traceback(run), table=table)
        parser.add_argument(
            "--dir",
            type=lambda text: Path(os.path.realpath(text)),
            default="/var/lib/ml2-lab",
            help="the lab's folder, which must differ for each lab (default: %(default)s)",
        )
        return parser

    parser = add("up", _up)
    parser.add_argument(
        "--port", type=int, default=9696, help="the API's TCP port (default: %(default)s)"
    )
    parser.add_argument(
        "--host",
        action="append",
        metavar="NAME=linuxbridge|openvswitch|ovn",
        help="a host and its datapath; repeat it (default: h1=linuxbridge and h2=openvswitch)",
    )
    parser.add_argument(
        "--network-host",
        action="append",
        default=[],
        metavar="NAME",
        help="a host that runs routers and DHCP servers, or OVN's gateways; repeat it "
        "(default: the first Open vSwitch host, or else the first; with OVN, all)",
    )
    parser = add("plug", _plug)
    parser.add_argument("port", metavar="PORT", help="a port's id or name")
    parser.add_argument("--host", required=True, metavar="NAME", help="where the VM runs")
    parser = add("exec", _exec)
    parser.add_argument("port", metavar="PORT", help="a port's id or name, or a host's name")
    # Unlike "+", this keeps any "--" of the command's own.
    parser.add_argument("command", nargs=argparse.PARSER, metavar="-- COMMAND", help="what to run")
    add("status", _status, table=True)
    for name, run in (("stop", _stop), ("start", _start), ("restart", _restart)):
        parser = add(name, run)
        parser.add_argument("machine", metavar="MACHINE", help="a host's name, or controller")
        parser.add_argument(
            "daemon", metavar="DAEMON", help="the daemon's name, such as server, l2 or ovs-vswitchd"
        )
        if run is not _start:
            parser.add_argument(
                "--kill", action="store_true", help="use SIGKILL, to simulate a crash"
            )
    for name, run in (("cut", _cut), ("join", _join)):
        parser = add(name, run)
        parser.add_argument("host", metavar="HOST", help="a host's name")
        parser.add_argument(
            "--network",
            action="append",
            metavar="NAME",
            help="management, underlay, physnet1 or public; repeat it (default: all)",
        )
    add("down", _down)


def _without_traceback(run: _Run) -> _Run:
    @functools.wraps(run)
    def guarded(args: argparse.Namespace) -> None:
        from ml2core.api.commands import CommandFailed
        from ml2core.lab.layout import LabError

        # What is half built is removed on the way out.
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        try:
            run(args)
        except BrokenPipeError:
            raise
        except (CommandFailed, LabError, OSError) as error:
            raise CommandError("\n".join(map(printable, str(error).split("\n")))) from None

    return guarded


def _up(args: argparse.Namespace) -> None:
    """Start the server, RabbitMQ or OVN, the hosts and their agents."""
    from ml2core.lab import lifecycle
    from ml2core.lab.layout import Lab

    datapaths = {}
    for host in args.host or ["h1=linuxbridge", "h2=openvswitch"]:
        name, _, datapath = host.partition("=")
        if name in datapaths:
            raise CommandError(f"--host {printable(name)} is given twice")
        datapaths[name] = datapath
    lab = Lab.plan(args.dir, args.port, datapaths, args.network_host)
    lifecycle.up(lab, lambda step: print(step, file=sys.stderr))
    print(f"The lab is up, with {', '.join(datapaths)}. For the openstack command:")
    print(f"  export OS_AUTH_TYPE=none OS_ENDPOINT={lab.url}")


def _plug(args: argparse.Namespace) -> None:
    """Simulate a VM on a port, and wait until the port is ACTIVE and the VM has its addresses."""
    from ml2core.lab import lifecycle, vms
    from ml2core.lab.layout import Lab

    lifecycle.require_root()
    port = vms.plug(Lab.load(args.dir), args.port, args.host)
    addresses = ", ".join(fixed["ip_address"] for fixed in port["fixed_ips"]) or "no address"
    print(f"{printable(args.port)} is ACTIVE on {args.host}, with {addresses}")


def _exec(args: argparse.Namespace) -> None:
    """Run a command in a port's VM, or on a host."""
    from ml2core.lab import lifecycle, machines, vms
    from ml2core.lab.layout import Lab

    lifecycle.require_root()
    lab = Lab.load(args.dir)
    command = args.command[1:] if args.command[0] == "--" else args.command
    words = [*machines.enter(lab, vms.find_machine(lab, args.port)), *command]
    # Python ignores this signal, and the command would inherit that.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    os.execvp(words[0], words)


def _status(args: argparse.Namespace) -> None:
    """Draw the hosts, their networks and their ports."""
    from rich.console import Console

    from ml2core.lab import status
    from ml2core.lab.layout import Lab

    found = status.gather(Lab.load(args.dir))
    if args.json:
        print_json(found)
    else:
        Console(width=None if sys.stdout.isatty() else 10_000).print(status.draw(found, printable))


def _stop(args: argparse.Namespace) -> None:
    """Stop one daemon, and wait until it has exited."""
    from ml2core.lab import daemons

    with _changing(args) as lab:
        stopped = daemons.stop(lab, args.machine, args.daemon, args.kill)
    print(f"{args.daemon} on {args.machine} {'has stopped' if stopped else 'was not running'}.")


def _start(args: argparse.Namespace) -> None:
    """Start a daemon that has stopped. It reads its ini file again."""
    from ml2core.lab import daemons

    with _changing(args) as lab:
        started = daemons.start(lab, args.machine, args.daemon)
    print(f"{args.daemon} on {args.machine} {'has started' if started else 'was running'}.")


def _restart(args: argparse.Namespace) -> None:
    """Stop one daemon, and start it again."""
    _stop(args)
    _start(args)


def _cut(args: argparse.Namespace) -> None:
    """Disconnect a host from the lab's networks. Its daemons and VMs keep running."""
    from ml2core.lab import cables
    from ml2core.lab.layout import NETWORKS

    with _changing(args) as lab:
        cables.cut(lab, lab.host(args.host), args.network or NETWORKS)
    print(f"{args.host} is cut off from {', '.join(args.network or NETWORKS)}.")


def _join(args: argparse.Namespace) -> None:
    """Reconnect a host that was cut off."""
    from ml2core.lab import cables
    from ml2core.lab.layout import NETWORKS

    with _changing(args) as lab:
        cables.join(lab, lab.host(args.host), args.network or NETWORKS)
    print(f"{args.host} is joined to {', '.join(args.network or NETWORKS)}.")


@contextlib.contextmanager
def _changing(args: argparse.Namespace) -> Iterator[Lab]:
    """One change at a time, so that no daemon is started twice."""
    from ml2core.lab import lifecycle
    from ml2core.lab.layout import Lab

    lifecycle.require_root()
    with lifecycle.locked(Lab.load(args.dir)):
        yield Lab.load(args.dir)


def _down(args: argparse.Namespace) -> None:
    """Remove the lab's processes, namespaces, devices and files."""
    from ml2core.lab import lifecycle
    from ml2core.lab.layout import Site

    found = lifecycle.down(Site(args.dir))
    print("The lab is gone." if found else f"There is no lab in {printable(args.dir)}.")
