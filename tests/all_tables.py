"""The tables of the core and of the built-in services, which share one history of migrations."""

import importlib

from ml2core.api.tables import new_metadata
from ml2core.db import tables
from ml2core.services.dhcp import hosting

SERVICES = ("firewall", "qos", "router", "security_groups", "subnet_pools")

metadata = new_metadata()
for part in (
    tables.metadata,
    hosting.table.metadata,
    *(importlib.import_module(f"ml2core.services.{name}.tables").metadata for name in SERVICES),
):
    for table in part.tables.values():
        table.to_metadata(metadata)
