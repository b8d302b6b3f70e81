"""Neutron's HTTP API."""
