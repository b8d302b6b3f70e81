"""Which subnets are served by DHCP, and through which ports."""

import uuid
from collections.abc import Collection, Sequence
from typing import Any

import sqlalchemy as sa

from ml2core.api import Change, Document, Store, Write, constants, stored
from ml2core.api.tables import column, new_metadata

#: The `device_id` of a DHCP port that waits for the network's next agent, to keep its address.
RESERVED = "reserved_dhcp_port"
#: In a network's document: the ids of its subnets that are not served, so that a port's create need
#: read no subnet. A network that was imported, or is older than the key, has none.
UNSERVED = "_unserved"

table = sa.Table(
    "dhcp_hosts",
    new_metadata(),
    column("network_id", 36, sa.ForeignKey("networks.id"), primary_key=True),
    column("host", 255, primary_key=True, index=True),
)


def served_networks(store: Store) -> sa.Select[Any]:
    """The ids of the networks that have a subnet that `is_served`."""
    subnets = store.columns("subnet")
    return sa.select(subnets["network_id"]).where(
        subnets["enable_dhcp"],
        subnets["ipv6_address_mode"].is_distinct_from("slaac"),
        subnets["ipv6_ra_mode"].is_distinct_from("slaac"),
    )


def is_served(subnet: Document) -> bool:
    modes = (subnet["ipv6_address_mode"], subnet["ipv6_ra_mode"])
    return subnet["enable_dhcp"] and "slaac" not in modes


def served_subnets(write: Write, network: Document) -> list[Document]:
    return list(filter(is_served, write.get("subnet", network["subnets"]).values()))


def serves_any(write: Write, network: Document, subnet_ids: Collection[str]) -> bool:
    if UNSERVED in network:
        return bool(set(subnet_ids).difference(network[UNSERVED]))
    return any(map(is_served, write.get("subnet", subnet_ids).values()))


def note_unserved(write: Write, subnets: Sequence[Change]) -> None:
    for change in subnets:
        network, own_id = (
            write.get_one("network", change.current["network_id"]),
            change.current["id"],
        )
        is_unserved = change.operation != "delete" and not is_served(change.current)
        if UNSERVED in network and is_unserved != (own_id in network[UNSERVED]):
            write.amend("network", network | {UNSERVED: sorted({own_id} ^ {*network[UNSERVED]})})


def device_id(network_id: str, host: str) -> str:
    return f"dhcp{uuid.uuid5(uuid.NAMESPACE_DNS, host)}-{network_id}"


def dhcp_ports(
    store: Store, write: Write, network_id: str, devices: Collection[str]
) -> list[Document]:
    ports = store.columns("port")
    # Given the owner too, SQLite might walk its index, through every network's DHCP ports.
    found = write.find("port", ports["network_id"] == network_id, ports["device_id"].in_(devices))
    return [port for port in found if port["device_owner"] == constants.DEVICE_OWNER_DHCP]


def ports_of_host(store: Store, write: Write, network_id: str, host: str) -> list[Document]:
    """Also one that Neutron's agent has made there, which goes by the host's short name."""
    own, neutrons = device_id(network_id, host), device_id(network_id, host.split(".")[0])
    found = dhcp_ports(store, write, network_id, [own, neutrons])
    return [port for port in found if port["device_id"] == own or port["binding:host_id"] == host]


def is_waiting(port: Document) -> bool:
    return constants.DHCP_ENTITY in stored.blocks_of(port)
