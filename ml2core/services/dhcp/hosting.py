"""Which subnets are served by DHCP, and through which ports."""

import uuid
from collections.abc import Collection

import sqlalchemy as sa

from ml2core.api import constants
from ml2core.db import tables
from ml2core.db.columns import column
from ml2core.plugin.provisioning import completed
from ml2core.plugin.resource import Document
from ml2core.plugin.write import Write

#: The `device_id` of a DHCP port that waits for the network's next agent, to keep its address.
RESERVED = "reserved_dhcp_port"

table = sa.Table(
    "dhcp_hosts",
    tables.metadata,
    column("network_id", 36, sa.ForeignKey("networks.id"), primary_key=True),
    column("host", 255, primary_key=True, index=True),
)


#: `is_served`, in SQL.
IS_SERVED = sa.and_(
    tables.subnets.c.enable_dhcp,
    tables.subnets.c.ipv6_address_mode.is_distinct_from("slaac"),
    tables.subnets.c.ipv6_ra_mode.is_distinct_from("slaac"),
)


def is_served(subnet: Document) -> bool:
    modes = (subnet["ipv6_address_mode"], subnet["ipv6_ra_mode"])
    return subnet["enable_dhcp"] and "slaac" not in modes


def served_subnets(write: Write, network: Document) -> list[Document]:
    return list(filter(is_served, write.get("subnet", network["subnets"]).values()))


def device_id(network_id: str, host: str) -> str:
    return f"dhcp{uuid.uuid5(uuid.NAMESPACE_DNS, host)}-{network_id}"


def dhcp_ports(write: Write, network_id: str, devices: Collection[str]) -> list[Document]:
    ports = tables.ports.c
    # Given the owner too, SQLite might walk its index, through every network's DHCP ports.
    found = write.find("port", ports.network_id == network_id, ports.device_id.in_(devices))
    return [port for port in found if port["device_owner"] == constants.DEVICE_OWNER_DHCP]


def unblocked(port: Document) -> Document:
    # Completing a block that is not there would make a port ACTIVE that its host reported down.
    blocked = constants.DHCP_ENTITY in port["_blocks"]
    return completed(port, constants.DHCP_ENTITY) if blocked else port
