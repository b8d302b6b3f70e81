"""The server's side of DHCP: which agent serves a network, its port, and the provisioning block."""
