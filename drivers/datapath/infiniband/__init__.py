"""The datapath for the virtual functions of InfiniBand adapters."""

from .datapath import InfiniBandDatapath

__all__ = ["InfiniBandDatapath"]
