"""Serves Neutron's own agents, unmodified. `service.py` shows how the parts fit together."""
