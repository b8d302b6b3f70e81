"""What the server offers beyond networks, subnets and ports."""
