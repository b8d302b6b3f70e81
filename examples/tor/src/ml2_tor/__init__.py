"""An example driver for ml2core: top-of-rack switches that map VLANs to VXLAN."""
