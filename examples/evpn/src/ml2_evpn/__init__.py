"""Join VXLAN networks to hosts and switches that speak BGP EVPN."""
