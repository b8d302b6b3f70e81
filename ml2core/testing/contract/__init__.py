"""The contract kit: put a driver through a real server, and judge it by the rules."""

from .classes import ExtensionDriverContract, MechanismDriverContract, TypeDriverContract

__all__ = ["ExtensionDriverContract", "MechanismDriverContract", "TypeDriverContract"]
