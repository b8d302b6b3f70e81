"""The contract kit: put a driver through a real server, and judge it by the rules."""

from .classes import (
    ExtensionDriverContract,
    L3AgentExtensionContract,
    MechanismDriverContract,
    TypeDriverContract,
)

__all__ = [
    "ExtensionDriverContract",
    "L3AgentExtensionContract",
    "MechanismDriverContract",
    "TypeDriverContract",
]
