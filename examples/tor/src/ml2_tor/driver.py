"""Bind VXLAN at the switch, and a VLAN of the rack below it."""

import json
import urllib.request
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import sqlalchemy as sa
from oslo_config import cfg, types

from ml2core.api import (
    ConfigError,
    MechanismDriver,
    NoNetworkAvailable,
    PortContext,
    ResourceContext,
    Segment,
)

from .tables import ports

NAME = "tor"


@dataclass
class Mapping:
    """A rack's VLAN, and the VNI that its switch maps it to."""

    vlan: Segment
    vni: int

    @classmethod
    def of(cls, levels: list[dict[str, Any]] | None) -> "Mapping | None":
        """None for a port that this driver has not bound."""
        if not levels or levels[0]["bound_driver"] != NAME:
            return None
        return cls(levels[1]["bound_segment"], levels[0]["bound_segment"]["segmentation_id"])

    @property
    def block(self) -> str:
        # Named after the segment, so that a late call about an old rack completes no newer block.
        return f"{NAME}:{self.vlan['id']}"


class TorMechanismDriver(MechanismDriver):
    """Maps VXLAN networks to a VLAN in each rack."""

    options = {
        "tor": [
            cfg.Opt(
                "switches",
                type=types.Dict(types.URI(schemes=["http", "https"])),
                default={},
                help="RACK:URL for each rack. A rack's name is its physical network.",
            ),
            cfg.DictOpt("hosts", default={}, help="HOST:RACK for each host."),
            cfg.FloatOpt("timeout", default=5, min=0.1, help="Seconds to wait for a switch."),
        ]
    }
    migrations = Path(__file__).with_name("migrations")

    @property
    def connectivity(self) -> str:
        return "l2"

    def check_config(self, conf: cfg.ConfigOpts) -> None:
        for host, rack in conf.tor.hosts.items():
            if rack not in conf.tor.switches:
                raise ConfigError(f"[tor] hosts puts {host} in {rack}. Add it to [tor] switches.")

    def initialize(self) -> None:
        self._conf = self.core.conf.tor

    def bind_port(self, context: PortContext) -> None:
        if context.binding_levels:
            return context.decline("it binds only the top level")
        if not (rack := self._conf.hosts.get(context.host)):
            return context.decline(f"host {context.host} is not in [tor] hosts")
        overlays = [each for each in context.segments_to_bind if each["network_type"] == "vxlan"]
        if not overlays:
            return context.decline("it binds only vxlan segments")
        try:
            # Ports that ask at the same moment get the same segment.
            vlan = context.allocate_dynamic_segment(
                {"network_type": "vlan", "physical_network": rack}
            )
        except NoNetworkAvailable:
            return context.decline(f"{rack} has no free VLAN")
        return context.continue_binding(overlays[0]["id"], [vlan])

    def update_port_precommit(self, context: PortContext) -> None:
        old, new = Mapping.of(context.original_binding_levels), Mapping.of(context.binding_levels)
        if not new:
            self._leave(context, old)
        elif not old:
            request, port_id = context.plugin_context, context.current["id"]
            row = {"port_id": port_id, "segment_id": new.vlan["id"], "host": context.host}
            request.session.execute(ports.insert(), row)
            self.core.add_provisioning_component(request, port_id, "port", new.block)

    def delete_port_precommit(self, context: PortContext) -> None:
        self._leave(context, Mapping.of(context.binding_levels))

    def order_key(self, context: ResourceContext) -> str:
        """A network's ports share its VLANs, so their calls must not overtake each other."""
        return str(context.current["network_id"])

    def update_port_postcommit(self, context: PortContext) -> None:
        old, new = Mapping.of(context.original_binding_levels), Mapping.of(context.binding_levels)
        if old and not new:
            self._program(old)
        if new and not old:
            self._program(new)
            port_id = context.current["id"]
            self.core.provisioning_complete(context.plugin_context, port_id, "port", new.block)

    def delete_port_postcommit(self, context: PortContext) -> None:
        if old := Mapping.of(context.binding_levels):
            self._program(old)

    def _leave(self, context: PortContext, old: Mapping | None) -> None:
        """Release the rack's VLAN if no other port uses it, even if this one failed to bind.

        In the transaction the network is locked, so no port can join meanwhile. The server holds
        the VLAN back until the postcommit hook has taken it off the switch.
        """
        request, port = context.plugin_context, context.current
        racks = {self._conf.hosts.get(host) for host in (context.host, context.original_host)}
        if old:
            racks.add(old.vlan["physical_network"])
            request.session.execute(ports.delete().where(ports.c.port_id == port["id"]))
            if context.original:
                self.core.remove_provisioning_component(request, port["id"], "port", old.block)
        for segment in self.core.get_network_segments(request, port["network_id"], True):
            if segment["physical_network"] in racks - {None}:
                users = self.core.get_ports_on_segment(request, segment)
                # A port that is being deleted is still listed.
                if all(user["id"] == port["id"] and not context.original for user in users):
                    context.release_dynamic_segment(segment["id"])

    def _program(self, mapping: Mapping) -> None:
        """Send the VLAN's whole state, so that a repeated or late call does no harm."""
        query = sa.select(ports.c.host).where(ports.c.segment_id == mapping.vlan["id"])
        with self.core.transaction() as session:
            hosts = sorted(set(session.scalars(query)))
        switch = self._conf.switches[mapping.vlan["physical_network"]].rstrip("/")
        request = urllib.request.Request(
            f"{switch}/vlans/{mapping.vlan['segmentation_id']}",
            json.dumps({"vni": mapping.vni, "hosts": hosts}).encode() if hosts else None,
            method="PUT" if hosts else "DELETE",
        )
        # If this raises, the server calls the hook again until the switch answers.
        urllib.request.urlopen(request, timeout=self._conf.timeout).close()
