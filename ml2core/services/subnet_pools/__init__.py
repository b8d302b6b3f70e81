"""Subnet pools, which hand out prefixes."""
