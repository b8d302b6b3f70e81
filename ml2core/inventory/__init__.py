"""Read the cloud for a command that reports on it, and say why a part of it is down."""

from .health import (
    DISTRIBUTED_OWNERS,
    agent_fault,
    agents_of,
    port_fault,
    router_agents,
    router_fault,
    router_ports,
    why_no_host,
)
from .reader import Inventory

__all__ = [
    "DISTRIBUTED_OWNERS",
    "Inventory",
    "agent_fault",
    "agents_of",
    "port_fault",
    "router_agents",
    "router_fault",
    "router_ports",
    "why_no_host",
]
