"""Several bindings of one port, by which a VM moves between hosts."""
