"""All that exists only for Neutron's sake. The rest of ml2core works without this folder."""
