"""Which hosts serve a network's DHCP.

The network's document names them, so a port's create learns it with no statement of its own.
"""

import uuid
from collections.abc import Collection, Iterable, Sequence

import sqlalchemy as sa

from ml2core.api import constants
from ml2core.db import tables
from ml2core.db.columns import column
from ml2core.journal.change import Change
from ml2core.plugin.provisioning import completed
from ml2core.plugin.resource import Document, Index
from ml2core.plugin.write import Write

#: The kind of the changes that tell agents to ask again.
NOTICE = "dhcp_notice"
#: The `device_id` of a DHCP port that waits for the network's next agent, to keep its address.
RESERVED = "reserved_dhcp_port"

table = sa.Table(
    "dhcp_hosts",
    tables.metadata,
    column("network_id", 36, sa.ForeignKey("networks.id"), primary_key=True),
    column("host", 255, primary_key=True, index=True),
)


def hosts_of(network: Document) -> list[str]:
    return list(network.get("_dhcp_hosts", ()))


INDEX = Index(table.c.network_id, lambda network: [{"host": host} for host in hosts_of(network)])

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
    return write.find(
        "port",
        ports.network_id == network_id,
        ports.device_id.in_(devices),
        ports.device_owner == constants.DEVICE_OWNER_DHCP,
    )


def set_hosts(write: Write, network: Document, hosts: Sequence[str]) -> None:
    """Give a locked network to these hosts. It is no revision of the network."""
    network_id, before = network["id"], hosts_of(network)
    if set(hosts) == set(before):
        return
    write.amend("network", network | {"_dhcp_hosts": sorted(hosts)})
    notify(write, network_id, {*before, *hosts})
    if left := [device_id(network_id, host) for host in before if host not in hosts]:
        for port in dhcp_ports(write, network_id, left):
            parked = {"device_id": RESERVED, "binding:host_id": ""}
            write.plugin.update(write.context, "port", port["id"], parked)


def unblocked(port: Document) -> Document:
    # Completing a block that is not there would make a port ACTIVE that its host reported down.
    blocked = constants.DHCP_ENTITY in port["_blocks"]
    return completed(port, constants.DHCP_ENTITY) if blocked else port


def notify(
    write: Write, network_id: str, hosts: Iterable[str], port_ids: Sequence[str] | None = None
) -> None:
    """Have these hosts ask again about some of a network's ports or, by default, all of it."""
    notice = {"id": network_id, "hosts": sorted(hosts), "port_ids": port_ids}
    request = write.context.to_dict()
    write.changes.append(Change(kind=NOTICE, operation="update", current=notice, request=request))
