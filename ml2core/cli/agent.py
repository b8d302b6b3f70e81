"""ml2 agent: run one of a host's agents."""

from __future__ import annotations

import argparse
import functools
import importlib.util
import signal
import socket
import threading
from collections.abc import Callable
from typing import TYPE_CHECKING

from ml2core.api import ConfigError

from .command import CommandError, Subparsers, add_command, add_group, load_config

if TYPE_CHECKING:
    from oslo_config import cfg

    from ml2core.agent import Agent
    from ml2core.agent.ovn_metadata.agent import OvnMetadataAgent

_CAP_NET_ADMIN = 12


def add_commands(parent: Subparsers) -> None:
    group = add_group(parent, "agent", "Run one of a host's agents.")
    add_command(group, "l2", l2)
    add_command(group, "l3", l3)
    add_command(group, "dhcp", dhcp)
    add_command(group, "metadata", metadata)
    add_command(group, "ovn-metadata", ovn_metadata)


def l2(args: argparse.Namespace) -> None:
    """Wire this host's ports, on Linux bridge, Open vSwitch or another datapath."""
    from ml2core.agent.l2.agent import L2Agent

    _run(args, L2Agent)


def l3(args: argparse.Namespace) -> None:
    """Run routers, each in a namespace, with NAT and extensions such as the firewall."""
    from ml2core.agent.l3.agent import L3Agent

    defaults = getattr(args, "default_extensions", ())
    _run(args, functools.partial(L3Agent, default_extensions=defaults))


def dhcp(args: argparse.Namespace) -> None:
    """Give ports their addresses and options, with a dnsmasq for each network."""
    from ml2core.agent.dhcp.agent import DhcpAgent

    _run(args, DhcpAgent)


def metadata(args: argparse.Namespace) -> None:
    """Forward guests' metadata requests to Nova."""
    from ml2core.agent.metadata.agent import MetadataAgent

    _run(args, MetadataAgent)


def ovn_metadata(args: argparse.Namespace) -> None:
    """Serve metadata to the guests of an OVN host."""
    if not importlib.util.find_spec("ovs"):
        raise CommandError("this agent needs the extra ovn: pip install 'ml2core[ovn]'")
    from ml2core.agent.ovn_metadata.agent import OvnMetadataAgent

    _serve(load_config(args, daemon=True), OvnMetadataAgent)


def _run(args: argparse.Namespace, build: Callable[..., Agent]) -> None:
    from ml2core.rpc import MessageBus

    conf = load_config(args, daemon=True)
    if not conf.transport_url:
        raise ConfigError(
            "[DEFAULT] transport_url: an agent needs the server's broker, as "
            "rabbit://USER:PASSWORD@HOST:5672/"
        )
    bus = MessageBus(conf)
    try:
        _serve(conf, lambda conf: build(conf, bus))
    finally:
        bus.close()


def _serve(
    conf: cfg.ConfigOpts, build: Callable[[cfg.ConfigOpts], Agent | OvnMetadataAgent]
) -> None:
    from ml2core import config

    stopping = threading.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: stopping.set())
    try:
        agent = build(conf)
        config.log_warnings(conf)
        if not _may_configure_network():
            raise CommandError("an agent changes the host's networking; run it as root")
        signal.signal(signal.SIGHUP, lambda *_: agent.resync())
        with _only_one(agent.agent_type):
            try:
                agent.start()
                # A signal may reach another thread, and is then handled only when this one wakes.
                while not stopping.wait(1):
                    pass
            finally:
                agent.stop()
    except ConfigError as error:
        raise ConfigError(config.locate(conf, str(error))) from None


def _only_one(agent_type: str) -> socket.socket:
    """Two agents of a kind would undo each other's work.

    An abstract socket's name is unique in a network namespace, and is freed however the process
    ends.
    """
    claim = socket.socket(socket.AF_UNIX)
    try:
        claim.bind(f"\0ml2core {agent_type}")
    except OSError:
        claim.close()
        raise CommandError(f"another {agent_type} is running on this host") from None
    return claim


def _may_configure_network() -> bool:
    with open("/proc/self/status", encoding="utf-8") as status:
        capabilities = next(line for line in status if line.startswith("CapEff:")).split()[1]
    return bool(int(capabilities, 16) >> _CAP_NET_ADMIN & 1)
