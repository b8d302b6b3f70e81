"""Security groups, their rules, and the ports that are their members."""
