"""Keep floating IPs and their forwardings right when either they or their ports change."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from ml2core.api import Attribute, Document, Edit, InUse, ResourceExtension, Write

from . import tables
from .forwardings import Forwardings

_COLUMNS = tables.forwardings.c
_LIST = Forwardings.listed_in
#: In a floating IP, the subnets that its forwardings lead to. Its router must stay on them.
_SUBNETS = "_subnet_ids"


class FloatingIps(ResourceExtension):
    name = "floatingip"
    attributes = (Attribute(_LIST, default=[]),)

    def prepare(self, write: Write, edits: Sequence[Edit]) -> None:
        for edit in edits:
            old, new = edit.original or {}, edit.document
            if old.get(_LIST) and (new is None or new["port_id"]):
                raise InUse(
                    f"Floating IP {old['id']} is in use by port forwardings. Delete them first.",
                    error_type="FipInUseByPortForwarding",
                )
            if new and new.get(_LIST, []) != old.get(_LIST, []):
                own = write.find(Forwardings.name, _COLUMNS.floatingip_id == new["id"])
                new[_SUBNETS] = sorted({each["_subnet_id"] for each in own})
                if not own:
                    new.update(router_id=None, status="DOWN", _router_ports=[])

    def recompute(self, documents: Sequence[Document]) -> Iterator[Document]:
        subnets = defaultdict(set)
        is_theirs = _COLUMNS.floatingip_id.in_([each["id"] for each in documents])
        for each in self.core.store.find(Forwardings.name, is_theirs):
            subnets[each["floatingip_id"]].add(each["_subnet_id"])
        for floating in documents:
            ids = sorted(subnets[floating["id"]])
            yield floating if floating.get(_SUBNETS, []) == ids else floating | {_SUBNETS: ids}


class Ports(ResourceExtension):
    name = "port"

    def prepare(self, write: Write, edits: Sequence[Edit]) -> None:
        """A forwarding goes with the address that it leads to."""
        lost: set[tuple[str, str]] = set()
        for edit in edits:
            if old := edit.original:
                kept = {ip["ip_address"] for ip in (edit.document or {}).get("fixed_ips", ())}
                had = {ip["ip_address"] for ip in old["fixed_ips"]}
                lost.update((old["id"], address) for address in had - kept)
        if not lost:
            return
        found = write.find(Forwardings.name, _COLUMNS.internal_port_id.in_({i for i, _ in lost}))
        for each in write.lock(Forwardings.name, (each["id"] for each in found)).values():
            if (each["internal_port_id"], each["internal_ip_address"]) in lost:
                write.delete(Forwardings.name, each["id"])
