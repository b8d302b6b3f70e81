"""A connection keeps the translation that it began with, whatever the rules now say."""

import re
from collections.abc import Sequence
from ipaddress import IPv4Address

from ml2core.api.commands import Commands

from .ruleset import Forwarding

# A line of conntrack's: the protocol, where the connection was sent, and what answers it.
_CONNECTION = re.compile(r"^(\w+) .*? dport=(\d+) .*?src=(\S+) \S+ sport=(\d+) ", re.MULTILINE)


def end_stale(commands: Commands, forwardings: Sequence[Forwarding]) -> None:
    """End the connections to these floating IPs that a new one would not follow.

    The agent itself handles a floating IP that has left the router.
    """
    for outer in {each.outer for each in forwardings}:
        own = [each for each in forwardings if each.outer == outer]
        listed = commands.run("conntrack", "--dump", "--orig-dst", outer)
        for protocol, port, inner, inner_port in set(_CONNECTION.findall(listed)):
            actual = IPv4Address(inner), int(inner_port)
            if actual != (_target(own, protocol, int(port)) or (outer, int(port))):
                sent = ("--proto", protocol, "--orig-dst", outer, "--orig-port-dst", port)
                answered = ("--reply-src", inner, "--reply-port-src", inner_port)
                # It exits with 1 if nothing matched.
                commands.run("conntrack", "--delete", *sent, *answered, ok=(0, 1))


def _target(own: Sequence[Forwarding], protocol: str, port: int) -> tuple[IPv4Address, int] | None:
    for each in own:
        if each.protocol == protocol and port in each.outer_ports:
            return each.inner, each.inner_port(port)
    return None
