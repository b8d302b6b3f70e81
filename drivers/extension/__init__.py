"""Extension drivers: further attributes of networks, subnets and ports."""
