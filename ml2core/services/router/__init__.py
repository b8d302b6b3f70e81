"""Routers and floating IPs: `service_plugins = router`."""
