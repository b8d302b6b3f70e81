"""DNS names of ports, networks and floating IPs."""
