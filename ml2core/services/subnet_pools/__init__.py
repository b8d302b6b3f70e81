"""Subnet pools, which allocate prefixes."""
