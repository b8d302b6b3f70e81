"""The Open vSwitch datapath."""

from .datapath import OpenVSwitchDatapath

__all__ = ["OpenVSwitchDatapath"]
