"""For each type of Neutron's objects, where its resources are and which agents use it."""

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass

from ml2core.api import Core, Document, RequestContext, ResourceDict

from . import objects
from .census import L2, L3, OPEN_VSWITCH


@dataclass(frozen=True)
class Stored:
    """A type whose objects are resources of one of our kinds."""

    kind: str
    convert: Callable[[ResourceDict, Document], ResourceDict]

    def fields(self, core: Core, documents: Iterable[Document]) -> list[ResourceDict]:
        return [self.convert(core.store.show(self.kind, each), each) for each in documents]


class Completed(Stored):
    """One whose documents may lack a part of what the API shows."""

    def fields(self, core: Core, documents: Iterable[Document]) -> list[ResourceDict]:
        found = list(documents)
        return list(map(self.convert, core.store.views(RequestContext(), self.kind, found), found))


STORED: Mapping[str, Stored] = {
    "Port": Stored("port", objects.port),
    "Network": Stored("network", objects.network),
    "Subnet": Stored("subnet", objects.subnet),
    "SecurityGroup": Completed("security_group", objects.security_group),
    "SecurityGroupRule": Stored("security_group_rule", objects.security_group_rule),
    "AddressGroup": Stored("address_group", objects.address_group),
    "QosPolicy": Stored("policy", objects.qos_policy),
    "Trunk": Stored("trunk", objects.trunk),
}

_USERS: Mapping[str, Collection[str]] = {
    "QosPolicy": (*L2, L3),
    "Trunk": L2,
    "SubPort": L2,
    "PortForwarding": (L3,),
}


def users_of(name: str) -> Collection[str]:
    """The types of agent that listen for this type of object."""
    return _USERS.get(name, (OPEN_VSWITCH,))
