"""The L3 agent, which gives each router a namespace. These names are for its extensions."""

from .extension import L3AgentExtension, L3AgentExtensionAPI, L3AgentExtensionManager, RouterInfo
from .nftables import NftTable

__all__ = [
    "L3AgentExtension",
    "L3AgentExtensionAPI",
    "L3AgentExtensionManager",
    "NftTable",
    "RouterInfo",
]
