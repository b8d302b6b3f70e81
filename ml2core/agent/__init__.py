"""What the L2, DHCP and L3 agents share. Nothing here opens the database."""

from .base import Agent, Work
from .extensions import AgentExtension, AgentExtensionManager

__all__ = ["Agent", "AgentExtension", "AgentExtensionManager", "Work"]
