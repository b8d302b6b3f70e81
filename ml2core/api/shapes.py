"""The keys of the dicts that drivers get, for type checkers. At run time all are plain dicts.

The keys that a third party's extension adds are in the dicts too. Read them with `get`.
"""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NotRequired, TypedDict


class Segment(TypedDict, total=False):
    """What carries a network. One that is only asked for may lack any key."""

    id: str  # Once it is stored.
    network_id: str  # Once it is stored.
    network_type: str  # Such as "vlan" or "vxlan".
    # With Any, a driver that has looked at the type need not also check these two for None.
    physical_network: str | Any  # None, unless it is flat or a VLAN.
    segmentation_id: int | Any  # The VLAN's or tunnel's id. None if it is flat or local.
    mtu: int | None  # A type driver may return it, as in Neutron. It is not stored.


class BindingLevel(TypedDict):
    """One step of a port's binding."""

    bound_driver: str  # The driver's name in [ml2] mechanism_drivers.
    bound_segment: Segment  # The segment that it chose.


if TYPE_CHECKING:

    class BindingLevels(list[Any]):
        """A list of `BindingLevel` that also passes where drivers wrote `list[dict[str, Any]]`."""

        def __iter__(self) -> Iterator[BindingLevel]: ...
        def __getitem__(self, index: int) -> BindingLevel: ...  # type: ignore[override]

else:
    BindingLevels = list[BindingLevel]


class _Standard(TypedDict):
    id: str  # A UUID.
    name: str  # Not unique, and may be empty.
    description: str  # The user's own words.
    project_id: str  # Its owner.
    tenant_id: str  # The older name of project_id.
    tags: list[str]  # The user's labels.
    revision_number: int  # Grows with each change.
    created_at: str  # In UTC, as 2026-01-31T12:00:00Z.
    updated_at: str  # In UTC, like `created_at`.


# Keys with a colon cannot be written in a class.
_External = TypedDict("_External", {"router:external": bool})  # It leads outside the cloud.
_Provider = TypedDict(
    "_Provider",
    {
        "provider:network_type": str,  # These three show a network's only segment.
        "provider:physical_network": str | Any,
        "provider:segmentation_id": int | Any,
    },
    total=False,
)
_Bound = TypedDict(
    "_Bound",
    {
        "binding:host_id": str,  # Where the port is wanted. Empty for nowhere.
        "binding:vnic_type": str,  # How it is to be attached, such as "normal" or "direct".
        "binding:profile": dict[str, Any],  # What the client tells the drivers.
        "binding:vif_type": str,  # The driver's answer, or "unbound" or "binding_failed".
        "binding:vif_details": dict[
            str, Any
        ],  # The driver's details for the service that plugs the port, such as Nova.
    },
)


class Network(_Standard, _External, _Provider):
    """A network, as the API shows it to an admin."""

    admin_state_up: bool  # False turns it off.
    status: str  # "ACTIVE".
    shared: bool  # Every project may use it.
    is_default: bool  # It is the default external network.
    subnets: list[str]  # Their ids.
    mtu: int  # The largest packet, in bytes.
    vlan_transparent: bool  # It carries its ports' own VLAN tags.
    availability_zone_hints: list[str]  # Always empty.
    availability_zones: list[str]  # Always empty.
    ipv4_address_scope: str | None  # Always None.
    ipv6_address_scope: str | None  # Always None.
    segments: NotRequired[list[_Provider]]  # In place of provider:*, if it has several.
    port_security_enabled: NotRequired[bool]  # For its new ports. With port_security.
    qos_policy_id: NotRequired[str | None]  # For ports that have none. With QoS.


class _Pool(TypedDict):
    start: str
    end: str  # Included.


class _Route(TypedDict):
    destination: str  # A CIDR.
    nexthop: str


class Subnet(_Standard, _External):
    """A range of addresses on a network."""

    network_id: str  # Its network.
    ip_version: int  # 4 or 6.
    cidr: str  # Such as "192.0.2.0/24".
    gateway_ip: str | None  # None if it has no gateway.
    allocation_pools: list[_Pool]  # The ranges from which addresses are allocated.
    dns_nameservers: list[str]  # Told to guests, in this order.
    host_routes: list[_Route]  # Told to guests.
    enable_dhcp: bool  # Whether DHCP serves it.
    ipv6_ra_mode: str | None  # What routers advertise, such as "slaac".
    ipv6_address_mode: str | None  # How ports get an address, such as "dhcpv6-stateful".
    service_types: list[str]  # The device owners that it is kept for. Empty for all.
    subnetpool_id: NotRequired[str | None]  # The pool that its CIDR came from.


class _FixedIp(TypedDict):
    subnet_id: str
    ip_address: str


class _AddressPair(TypedDict):
    mac_address: str
    ip_address: str  # An address or a CIDR.


class _DhcpOption(TypedDict):
    opt_name: str
    opt_value: str
    ip_version: int


class Port(_Standard, _Bound):
    """Where one device joins a network."""

    network_id: str  # Its network.
    admin_state_up: bool  # False turns it off.
    status: str  # "DOWN", "BUILD", "ACTIVE" or "ERROR".
    mac_address: str  # In lower case, with colons.
    fixed_ips: list[_FixedIp]  # Its addresses.
    ip_allocation: str  # "none" if it was made with no address on purpose, or else "immediate".
    device_id: str  # The server or router that uses it. May be empty.
    device_owner: str  # The kind of that device, such as "compute:nova".
    allowed_address_pairs: list[_AddressPair]  # Further addresses that it may send from.
    extra_dhcp_opts: list[_DhcpOption]  # DHCP options for this port alone.
    security_groups: NotRequired[list[str]]  # Their ids, unless groups are turned off.
    port_security_enabled: NotRequired[bool]  # Whether it is filtered. With port_security.
    qos_policy_id: NotRequired[str | None]  # Its own policy. With QoS.
    qos_network_policy_id: NotRequired[str | None]  # Its network's policy. With QoS.
    resource_request: NotRequired[dict[str, Any] | None]  # What it needs of Placement. With QoS.
    trunk_details: NotRequired[dict[str, Any]]  # A trunk's parent has its trunk_id and sub_ports.
