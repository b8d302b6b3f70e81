"""The Linux bridge datapath: a bridge for each network, filtered by nftables."""

from .datapath import LinuxBridgeDatapath

__all__ = ["LinuxBridgeDatapath"]
