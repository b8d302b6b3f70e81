"""Cases for routers and floating IPs."""

CASES = []
