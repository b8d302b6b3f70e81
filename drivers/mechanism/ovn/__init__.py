"""OVN, through its northbound and southbound databases."""
