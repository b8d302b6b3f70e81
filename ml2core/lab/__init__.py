"""A small cloud on one machine, made of network namespaces."""
