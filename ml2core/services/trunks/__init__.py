"""Trunks: one VM device that carries several ports, each with a VLAN tag."""
