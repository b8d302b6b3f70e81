"""Neutron's ML2 as a product of its own. Drivers import from `ml2core.api`."""
