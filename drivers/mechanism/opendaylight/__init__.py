"""OpenDaylight, through its Neutron northbound API."""
