"""Firewall as a service: `service_plugins = firewall`."""
