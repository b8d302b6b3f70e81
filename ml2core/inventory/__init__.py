"""Read the cloud for a command that reports on it, and say why a part of it is down."""

from .health import agent_fault, agents_of, port_fault, router_agents, router_fault, router_ports
from .reader import Inventory

__all__ = [
    "Inventory",
    "agent_fault",
    "agents_of",
    "port_fault",
    "router_agents",
    "router_fault",
    "router_ports",
]
