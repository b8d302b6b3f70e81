"""The L2 agent, which wires a host's ports through a datapath."""

from .extension import L2AgentExtension, L2AgentExtensionAPI

__all__ = ["L2AgentExtension", "L2AgentExtensionAPI"]
