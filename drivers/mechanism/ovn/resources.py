"""Read the resources that a change concerns, with all that their rows depend on."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field

from ml2core.api import Core, Document, RequestContext, ResourceContext, chunks, constants, stored

METADATA_OWNER = "network:distributed"
HOST = "binding:host_id"

_ROUTER_OWNERS = (constants.DEVICE_OWNER_ROUTER_INTERFACE, constants.DEVICE_OWNER_ROUTER_GATEWAY)
_LABELS = ("name", "description", "tags", "revision_number", "updated_at")
_KINDS = ("port", "floatingip", "router", "network", "security_group", "address_group")


@dataclass
class Scope:
    """The resources whose rows are to be written or, if they are gone, removed."""

    #: By kind. A network covers its subnets too, and a group for its rules.
    ids: dict[str, set[str]] = field(default_factory=lambda: defaultdict(set))
    #: The networks that have changed in a way that their ports' rows show.
    with_ports: set[str] = field(default_factory=set)
    #: Each network and address that an allowed address pair names, or has named.
    paired: set[tuple[str, str]] = field(default_factory=set)
    #: The resources that were just created, and so have no rows of Neutron's.
    new: set[str] = field(default_factory=set)
    is_everything: bool = False

    def add_change(self, context: ResourceContext) -> None:
        current, original = context.current, context.original
        for state in filter(None, (current, original)):
            self.add(context.kind, state)
        if original is None or all(current[k] == original.get(k) for k in current.keys() - _LABELS):
            return
        if context.kind == "qos_policy":
            self.is_everything = True
        elif context.kind in ("network", "subnet"):
            self.with_ports.add(current.get("network_id") or current["id"])

    def add(self, kind: str, resource: Document) -> None:
        """The resource, and those whose rows list its rows."""
        ids = self.ids
        ids[kind].add(resource["id"])
        match kind:
            case "subnet":
                ids["network"].add(resource["network_id"])
            case "security_group_rule":
                ids["security_group"].add(resource["security_group_id"])
            case "trunk":
                ids["port"].update(each["port_id"] for each in (resource, *resource["sub_ports"]))
            case "floatingip":
                ids["network"].add(resource["floating_network_id"])
                ids["port"].update(filter(None, [resource["port_id"]]))
                ids["router"].update(filter(None, [resource["router_id"]]))
            case "port":
                ids["network"].add(network_id := resource["network_id"])
                ids["security_group"].update(resource.get("security_groups", ()))
                ids["port"].update(each["port_id"] for each in subports_of(resource))
                pairs = resource["allowed_address_pairs"]
                self.paired.update((network_id, bare(each["ip_address"])) for each in pairs)
                if resource["device_owner"] in _ROUTER_OWNERS:
                    ids["router"].add(resource["device_id"])


@dataclass
class Resources:
    """The input of the translation: stored documents by id."""

    networks: dict[str, Document] = field(default_factory=dict)
    subnets: dict[str, Document] = field(default_factory=dict)
    ports: dict[str, Document] = field(default_factory=dict)
    groups: dict[str, Document] = field(default_factory=dict)
    address_groups: dict[str, Document] = field(default_factory=dict)
    routers: dict[str, Document] = field(default_factory=dict)
    #: Those of these routers, and of these ports.
    floating_ips: dict[str, Document] = field(default_factory=dict)
    policies: dict[str, Document] = field(default_factory=dict)
    #: These ports, and those that their rows depend on but that need no rows now.
    known_ports: dict[str, Document] = field(default_factory=dict)


def subports_of(port: Document) -> list[Document]:
    return list((port.get("trunk_details") or {}).get("sub_ports", ()))


def bare(address: str) -> str:
    """A prefix that holds one address, as that address."""
    return address.removesuffix("/128" if ":" in address else "/32")


class Reader:
    """What changes while it reads is corrected by that change's own call, which comes later."""

    def __init__(self, core: Core) -> None:
        self._core, self._store = core, core.store
        self._off = set()
        if not core.get_service_plugin("router"):
            self._off |= {"router", "floatingip"}
        if not core.get_service_plugin("qos"):
            self._off.add("qos_policy")
        if not core.conf.securitygroup.enable_security_group:
            self._off |= {"security_group", "address_group"}

    def read_everything(self) -> Resources:
        found = {kind: self._find(kind) for kind in (*_KINDS, "subnet", "qos_policy")}
        return self._assemble(found, found["port"])

    def read(self, scope: Scope) -> Resources:
        """It widens the scope to all that it returns, but for `known_ports`."""
        found = self._widen(scope)
        ports, networks = found["port"], found["network"]
        found["subnet"] = self._get("subnet", (s for n in networks.values() for s in n["subnets"]))
        floating = found["floatingip"]
        floating |= self._find_by("floatingip", "router_id", found["router"])
        floating |= self._find_by("floatingip", "port_id", ports)
        users = [*ports.values(), *networks.values(), *floating.values()]
        users += (router["external_gateway_info"] or {} for router in found["router"].values())
        found["qos_policy"] = self._get("qos_policy", (u.get("qos_policy_id") for u in users))
        return self._assemble(found, self._neighbours(found) | ports)

    def _widen(self, scope: Scope) -> dict[str, dict[str, Document]]:
        ids, is_distributed = scope.ids, self._core.conf.ovn.enable_distributed_floating_ip
        ids["port"].update(self._find_by("port", "network_id", scope.with_ports))
        found: dict[str, dict[str, Document]] = {kind: {} for kind in _KINDS}
        asked: dict[str, set[str]] = defaultdict(set)
        while kind := next((each for each in _KINDS if ids[each] - asked[each]), None):
            new = self._get(kind, ids[kind] - asked[kind])
            asked[kind] |= ids[kind]
            found[kind] |= new
            for document in new.values():
                scope.add(kind, document)
                if kind == "router":
                    ids["port"].update(stored.ports_of_router(document))
            if kind == "port":
                ids["port"].update(self._holding(scope.paired))
                if is_distributed:
                    ids["floatingip"].update(self._find_by("floatingip", "port_id", new))
        return found

    def _neighbours(self, found: dict[str, dict[str, Document]]) -> dict[str, Document]:
        ports, floating = found["port"].values(), found["floatingip"].values()
        wanted = [*map(stored.parent_of, ports), *map(stored.port_of_floating_ip, floating)]
        known = self._get("port", [*wanted, *(each["port_id"] for each in floating)])
        devices = [f"ovnmeta-{network_id}" for network_id in found["network"]]
        known |= self._find_by("port", "device_id", devices)
        # An unbound port is virtual if others have its address in their pairs.
        column = self._store.columns("port")["network_id"]
        has_pairs = column.table.c.document.contains('"allowed_address_pairs":[{')
        unbound = (port for port in (*ports, *known.values()) if may_be_virtual(port))
        for some in chunks({port["network_id"] for port in unbound}):
            known |= {p["id"]: p for p in self._store.find("port", column.in_(some), has_pairs)}
        return known

    def _holding(self, addresses: Collection[tuple[str, str]]) -> list[str]:
        ips, ports = self._core.fixed_ips.c, self._store.columns("port")
        query = self._core.fixed_ips.select().add_columns(ports["network_id"])
        query = query.where(ports["id"] == ips.port_id)
        return [
            row.port_id
            for some in chunks({address for _, address in addresses})
            for row in self._store.select(query.where(ips.ip_address.in_(some)))
            if (row.network_id, row.ip_address) in addresses
        ]

    def _get(self, kind: str, ids: Iterable[str | None]) -> dict[str, Document]:
        wanted = set(filter(None, ids))
        return self._store.get(kind, wanted) if wanted and kind not in self._off else {}

    def _find(self, kind: str) -> dict[str, Document]:
        return {} if kind in self._off else {each["id"]: each for each in self._store.find(kind)}

    def _find_by(self, kind: str, name: str, values: Iterable[str]) -> dict[str, Document]:
        return {
            each["id"]: each
            for some in chunks(() if kind in self._off else values)
            for each in self._store.find(kind, self._store.columns(kind)[name].in_(some))
        }

    def _with_rules(self, groups: dict[str, Document]) -> dict[str, Document]:
        """Only its view is sure to list a group's rules."""
        if not groups:
            return {}
        views = self._store.views(RequestContext(), "security_group", [*groups.values()])
        return {view["id"]: view for view in views}

    def _assemble(
        self, found: dict[str, dict[str, Document]], known: dict[str, Document]
    ) -> Resources:
        return Resources(
            networks=found["network"],
            subnets=found["subnet"],
            ports=found["port"],
            groups=self._with_rules(found["security_group"]),
            address_groups=found["address_group"],
            routers=found["router"],
            floating_ips=found["floatingip"],
            policies=found["qos_policy"],
            known_ports=known,
        )


def may_be_virtual(port: Document) -> bool:
    is_taken = port[HOST] or stored.parent_of(port) or port["device_owner"].startswith("network:")
    return not is_taken


def is_metadata(port: Document) -> bool:
    own = METADATA_OWNER, f"ovnmeta-{port['network_id']}"
    return (port["device_owner"], port["device_id"]) == own


def is_external(port: Document) -> bool:
    """Its packets bypass Open vSwitch, so a gateway chassis serves it DHCP from outside."""
    if port["binding:vnic_type"] not in ("direct", "direct-physical", "macvtap", "baremetal"):
        return False
    return "switchdev" not in capabilities_of(port)


def capabilities_of(port: Document) -> list[str]:
    listed = port["binding:profile"].get("capabilities")
    return [str(each) for each in listed] if isinstance(listed, list) else []
