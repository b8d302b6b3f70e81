"""A chassis is a host that runs ovn-controller. The API lists it as agents."""

import re
import uuid
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from ml2core.api import ResourceDict

from .ovsdb import Session, select

CONTROLLER, GATEWAY = "OVN Controller agent", "OVN Controller Gateway agent"
#: The agents that write to their host's Chassis_Private row: the stem of their keys, and binary.
_GUESTS = {
    "OVN Metadata agent": ("neutron:ovn-metadata", "neutron-ovn-metadata-agent"),
    "OVN Neutron agent": ("neutron:ovn-neutron-agent", "neutron-ovn-agent"),
}
AGENT_TYPES = (CONTROLLER, GATEWAY, *_GUESTS)


def mapped_networks(mappings: str) -> list[str]:
    return [each.partition(":")[0].strip() for each in mappings.split(",") if ":" in each]


def agent_id_of(name: str) -> str:
    """The name itself, as in Neutron, if it fits an id and a URL."""
    fits = re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._-]{0,35}", name)
    return name if fits else str(uuid.uuid5(uuid.NAMESPACE_DNS, name))


@dataclass(frozen=True)
class Chassis:
    name: str
    host: str
    #: The column other_config.
    config: Mapping[str, str]

    @property
    def networks(self) -> list[str]:
        return mapped_networks(self.config.get("ovn-bridge-mappings", ""))

    @property
    def is_gateway(self) -> bool:
        return "enable-chassis-as-gw" in self.config.get("ovn-cms-options", "").split(",")

    @property
    def serves_external_ports(self) -> bool:
        return "enable-chassis-as-extport-host" in self.config.get("ovn-cms-options", "").split(",")

    def agents(self, answered: int, tags: Mapping[str, str]) -> Iterator[tuple[ResourceDict, int]]:
        """Each with the last nb_cfg that it has answered. The two are from Chassis_Private."""
        shown = {
            "chassis_name": self.name,
            "bridge-mappings": self.config.get("ovn-bridge-mappings", ""),
        }
        for_binding = {
            "datapath_type": self.config.get("datapath-type", ""),
            "has_vhostuser": "dpdkvhostuser" in self.config.get("iface-types", "").split(","),
            "integration_bridge": tags.get("neutron:ovn-bridge") or "br-int",
        }
        common = {"host": self.host, "topic": "n/a", "availability_zone": ""}
        controller = {
            "id": agent_id_of(self.name),
            "agent_type": GATEWAY if self.is_gateway else CONTROLLER,
            "binary": "ovn-controller",
            "configurations": shown | for_binding,
        }
        yield common | controller, answered
        for agent_type, (stem, binary) in _GUESTS.items():
            if agent_id := tags.get(f"{stem}-id"):
                own = {"id": agent_id_of(agent_id), "agent_type": agent_type, "binary": binary}
                echoed = tags.get(f"{stem}-sb-cfg", "")
                number = int(echoed) if echoed.isdecimal() else 0
                yield common | own | {"configurations": shown}, min(answered, number)


def read_chassis(session: Session) -> list[Chassis]:
    [rows] = session.read([select("Chassis", ["name", "hostname", "other_config"])])
    return [Chassis(row["name"][0], row["hostname"][0], row["other_config"]) for row in rows]
