"""The datapath for the virtual functions of SR-IOV Ethernet cards."""

from .datapath import SriovDatapath

__all__ = ["SriovDatapath"]
