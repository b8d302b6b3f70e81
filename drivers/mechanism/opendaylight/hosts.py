"""The hosts' configurations, which the controller collects, and what they let a port bind."""

import logging
from typing import Any
from urllib.parse import quote

import msgspec

from ml2core.api import BadRequest, Core, Port, RequestContext, ResourceDict, Segment

from .client import Client
from .status import PortStatus

LOG = logging.getLogger(__name__)

AGENT_TYPE = "ODL L2"
# A client waits while an unknown host is asked for.
_ASK_SECONDS = 2
_SOCKET_NAME_LENGTH = 14


class Vnic(msgspec.Struct):
    vnic_type: str
    vif_type: str
    vif_details: dict[str, Any] | None = None

    def details_for(self, port: Port) -> dict[str, Any]:
        details = self.vif_details or {}
        if self.vif_type != "vhostuser":
            return details
        short_id = port["id"][: _SOCKET_NAME_LENGTH - len(details.get("port_prefix", "vhu"))]
        return {
            name: value.replace("$PORT_ID", short_id) if isinstance(value, str) else value
            for name, value in details.items()
        }


class HostConfig(msgspec.Struct):
    allowed_network_types: list[str] = []
    bridge_mappings: dict[str, Any] | None = None
    supported_vnic_types: list[Vnic] = []
    #: Added by this driver, so that every server process knows it without asking.
    reports_port_status: bool = True

    def obstacle(self, segment: Segment) -> str | None:
        """The end of a sentence about the host, if it cannot carry the segment."""
        network_type, physical = segment["network_type"], segment["physical_network"]
        if network_type not in self.allowed_network_types:
            return f"does not have {network_type} in its allowed_network_types"
        if network_type in ("flat", "vlan") and physical not in (self.bridge_mappings or {}):
            return f"does not have {physical} in its bridge_mappings"
        return None


class Hosts:
    def __init__(self, core: Core, client: Client, status: PortStatus) -> None:
        self._core, self._client, self._status = core, client, status
        self._path = core.conf.ml2_odl.odl_hostconf_uri.rstrip("/")

    def report_all(self) -> None:
        """A heartbeat for each host that the controller lists."""
        listed = self._client.request("GET", self._path, expect=(200, 404)).body or {}
        entries = listed.get("hostconfigs", {}).get("hostconfig", ())
        for host, configurations in self._parse(entries).items():
            self.report(host, configurations)

    def ask(self, host: str) -> ResourceDict | None:
        """The configuration of a host that may have appeared since the last poll."""
        path = f"{self._path}/hostconfig/{quote(host, safe='')}/{quote(AGENT_TYPE)}"
        reply = self._client.request("GET", path, expect=(200, 400, 404), timeout=_ASK_SECONDS)
        return self._parse((reply.body or {}).get("hostconfig", ())).get(host)

    def report(self, host: str, configurations: ResourceDict) -> None:
        agent = {"agent_type": AGENT_TYPE, "binary": "neutron-odlagent-portbinding", "host": host}
        try:
            self._core.report_agent(RequestContext(), agent | {"configurations": configurations})
        except BadRequest as error:
            LOG.warning("Ignoring OpenDaylight's host %r: %s", host, error)

    def _parse(self, entries: Any) -> dict[str, ResourceDict]:
        """One host's mistake does not hurt the others."""
        found = {}
        for entry in (each for each in entries if each.get("host-type") == AGENT_TYPE):
            try:
                found[entry["host-id"]] = msgspec.json.decode(entry["config"], type=dict)
            except (KeyError, TypeError, msgspec.DecodeError) as error:
                LOG.warning("Ignoring OpenDaylight's host %r: %r", entry.get("host-id"), error)
        added = {"reports_port_status": self._status.is_reported()} if found else {}
        return {host: configurations | added for host, configurations in found.items()}
