"""Bind ports on Windows hosts that run the Hyper-V agent."""

import logging
from collections.abc import Mapping
from typing import Any

import re2

from ml2core.api import NetworkContext, ResourceDict, SimpleAgentMechanismDriverBase, constants

LOG = logging.getLogger(__name__)
_BYTES_FOR_A_PATTERN = 64 * 1024


class HyperVMechanismDriver(SimpleAgentMechanismDriverBase):
    """Binds ports from what a host's Hyper-V agent reports."""

    mapping_name = "virtual switch mapping"

    def __init__(self) -> None:
        details = {"connectivity": "l2", "port_filter": False}
        super().__init__("HyperV agent", "hyperv", details, [constants.VNIC_NORMAL, "direct"])

    def get_allowed_network_types(self, agent: ResourceDict) -> list[str]:
        return ["local", "flat", "vlan", *(agent["configurations"].get("tunnel_types") or ())]

    def get_mappings(self, agent: ResourceDict) -> Mapping[str, Any]:
        return agent["configurations"].get("vswitch_mappings") or {}

    def physnet_in_mappings(self, physnet: str, mappings: Mapping[str, Any]) -> bool:
        return any(_matches(pattern, physnet) for pattern in mappings)

    def check_vlan_transparency(self, context: NetworkContext) -> bool:
        return False


def _matches(pattern: str, physnet: str) -> bool:
    """RE2 takes linear time, whatever the pattern. Python's `re` can take years."""
    options = re2.Options()
    options.max_mem, options.log_errors = _BYTES_FOR_A_PATTERN, False
    try:
        return re2.match(pattern, physnet, options) is not None
    except re2.error:
        LOG.warning(
            "A Hyper-V agent reports the mapping %.100r, which is too large or is not a regular "
            "expression of RE2. It matches nothing. Fix physical_network_vswitch_mappings there.",
            pattern,
        )
        return False
