"""Forwarding ports of a floating IP to several VMs."""
