"""Type drivers: which segments exist, and which are free."""
