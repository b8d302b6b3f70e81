"""ml2 explain"""

from __future__ import annotations

import argparse
import dataclasses
import ipaddress
from typing import TYPE_CHECKING

from .command import CommandError, Subparsers, add_command, build_server, print_json, printable

if TYPE_CHECKING:
    from ml2core.explain import Question

_KINDS = ("port", "network", "subnet", "router", "floatingip", "agent")
_ABOUT_A_PACKET = (
    "protocol",
    "port",
    "source_port",
    "source_address",
    "ip_version",
    "outside_routes",
)


def add_commands(commands: Subparsers) -> None:
    parser = add_command(commands, "explain", explain, table=True)
    parser.add_argument(
        "subject",
        metavar="WHAT",
        help="the id or name of a port, network, subnet, router, floating IP, agent or host; or "
        "an address. With --to, the port or address that sends the packet",
    )
    parser.add_argument(
        "--kind", choices=_KINDS, help="the kind of resource, if two resources have the name WHAT"
    )
    add = parser.add_argument_group("following a packet").add_argument
    add("--to", metavar="TO", help="the port, floating IP or address that the packet is for")
    add(
        "--protocol",
        type=str.lower,
        choices=("tcp", "udp", "icmp"),
        help="the packet's protocol; icmp is a ping. The default is tcp with --port, and icmp "
        "without",
    )
    add("--port", type=port_number, help="the packet's destination port, for TCP or UDP")
    add(
        "--source-port",
        type=port_number,
        help="the packet's source port (default: any from 32768 to 60999)",
    )
    add(
        "--source-address",
        type=ipaddress.ip_address,
        help="the packet's source address (default: the port's fixed address)",
    )
    add(
        "--ip-version",
        type=int,
        choices=(4, 6),
        help="the packet's IP version (default: 4, if both ends have an IPv4 address)",
    )
    add(
        "--outside-routes",
        choices=("yes", "no"),
        help="whether the routers outside the cloud have routes to the cloud's subnets",
    )


def port_number(text: str) -> int:
    if not (text.isascii() and text.isdigit() and 1 <= int(text) <= 65535):
        raise argparse.ArgumentTypeError("a port is a number from 1 to 65535")
    return int(text)


def explain(args: argparse.Namespace) -> None:
    """Explain the state of a resource or an address, or whether a packet arrives and what
    stops it.
    """
    from ml2core.explain import answer, describe
    from ml2core.inventory import Inventory

    question = _question(args)
    server = build_server(args)
    server.schema.check()
    cloud = Inventory(server.plugin)
    if question:
        report = dataclasses.asdict(answer(cloud, question))
    else:
        report = describe(cloud, args.subject, args.kind)
    if args.json:
        print_json(report)
    else:
        print("\n".join(map(printable, report["lines"])))


def _question(args: argparse.Namespace) -> Question | None:
    from ml2core.explain import Question

    if args.to is None:
        for name in _ABOUT_A_PACKET:
            if getattr(args, name) is not None:
                raise CommandError(f"--{name.replace('_', '-')} describes a packet; add --to")
        return None
    if args.kind:
        raise CommandError("--kind does not go with --to, whose ends are ports or addresses")
    if not (args.subject and args.to):
        raise CommandError("an end is empty; give a port or an address")
    protocol = args.protocol or ("tcp" if args.port else "icmp")
    if protocol == "icmp" and (args.port or args.source_port):
        raise CommandError("a ping has no ports; give --protocol tcp or udp, and --port")
    if protocol != "icmp" and not args.port:
        raise CommandError(f"--protocol {protocol} needs --port")
    return Question(
        source=args.subject,
        target=args.to,
        protocol=protocol,
        port=args.port,
        source_port=args.source_port,
        source_address=args.source_address,
        ip_version=args.ip_version,
        outside_routes={"yes": True, "no": False}.get(args.outside_routes),
    )
