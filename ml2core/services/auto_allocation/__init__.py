"""A network, its subnets and a router for a project that has none."""
