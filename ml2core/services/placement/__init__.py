"""Copy the agents' bandwidth to a Placement service."""
