"""Learn what each of the host's devices is, have the datapath wire it, and report it."""

import ipaddress
import logging
from collections.abc import Collection, Hashable, Iterable, Mapping
from dataclasses import replace
from typing import Any

from oslo_config import cfg

from ml2core.api import (
    Bus,
    PeriodicWorker,
    RequestContext,
    ResourceDict,
    constants,
)
from ml2core.api.commands import Commands
from ml2core.api.datapath import HostState, Port, Qos, Rule, tap_name
from ml2core.rpc import l2pop
from ml2core.rpc.callbacks.resources import PORT
from ml2core.rpc.feeds import Name, Table

from ..base import Agent, Work
from ..extensions import AgentExtensionManager
from .announcer import Announcer
from .datapaths import choose_datapath, load_datapath
from .extension import L2AgentExtension, L2AgentExtensionAPI
from .forwarding import TunnelTables
from .ports import is_secured, to_port
from .security import SecurityGroups, names_of
from .staleness import HOST_PORTS, NETWORK, Staleness, marks_for, outdated_networks
from .trunks import Subport, subports_of

LOG = logging.getLogger(__name__)

EXTENSIONS = "ml2core.agent.l2.extensions"
_ACTIVE = constants.PORT_STATUS_ACTIVE


class L2Agent(Agent):
    """What it marks are the ids of ports and networks, and `PortNews`."""

    binary = "ml2-agent-l2"
    follows_feeds = True
    extensions: AgentExtensionManager

    def __init__(self, conf: cfg.ConfigOpts, bus: Bus, commands: Commands | None = None) -> None:
        super().__init__(conf, bus, commands)
        self._datapath_name = choose_datapath(conf)
        self.datapath = load_datapath(self._datapath_name, conf, self.commands)
        self._announcer = Announcer(self.datapath)
        self.agent_type = self.datapath.agent_type
        self.extensions = AgentExtensionManager(
            conf, EXTENSIONS, conf.agent.extensions, L2AgentExtension
        )
        self._filtering = conf.securitygroup.enable_security_group
        self._tables = self.feeds.subscribe(lambda name, items: self.mark(*marks_for(name, items)))
        self._groups = SecurityGroups(self._tables, self.datapath.features)
        self.plugin.ask_for_stamps()
        if "incoming" in self.datapath.features:
            self.plugin.wire_incoming_ports()
        self._tunnels: TunnelTables | None = None
        self._tunnel_types: Collection[str] = ()
        self._lacks_l2population = False
        self._followed: set[Name] = set()
        self._has_learnt = False
        self._applied: tuple[HostState, Mapping[str, Hashable]] | None = None
        # By port id.
        self._qos: dict[str, Qos] = {}
        self._failed: Mapping[str, str] = {}
        # By device. Only devices that are ports of this host have details.
        self._devices: Mapping[str, Hashable] = {}
        self._details: dict[str, ResourceDict] = {}
        self._stamps: dict[str, str] = {}
        self._subports: dict[str, Subport] = {}
        self._ports: dict[str, Port] = {}
        self._believed_up: dict[str, bool] = {}
        self._announced: dict[str, ResourceDict] = {}
        self._to_announce: set[str] = set()

    def initialize(self) -> None:
        self.datapath.initialize()
        reported = self.datapath.configurations()
        if endpoint := reported.get("tunneling_ip"):
            self._tunnels = TunnelTables(ipaddress.ip_address(endpoint))
            self._tunnel_types = reported.get("tunnel_types", ())
        if self._filtering and "rules" not in self.datapath.features:
            LOG.warning("The %s datapath does not enforce security groups", self._datapath_name)
            self._filtering = False
        self.workers += self.datapath.watch(self.mark) or [
            PeriodicWorker(self.mark, self.conf.agent.polling_interval)
        ]
        api = L2AgentExtensionAPI(self.datapath, lambda port_ids: self.mark(*port_ids))
        self.extensions.initialize(
            self.bus, self._datapath_name, api, self.resources, self.review_soon, self.feeds
        )

    def configurations(self) -> dict[str, Any]:
        return {
            **self.datapath.configurations(),
            "devices": len(self._ports),
            "l2_population": bool(self._tunnel_types),
            "enable_security_group": self._filtering,
        }

    def learn(self, work: Work) -> None:
        # First, so that no change after the server's answers goes unheard.
        [host_ports] = self._tables.follow([(HOST_PORTS, self.host)]).values()
        staleness = Staleness(work, host_ports, set(self._stamps.values()))
        devices = {d: t for d, t in self.datapath.devices().items() if d not in self._subports}
        asked, details = self._ask_server(devices, work, staleness)
        answered = dict(details)
        strays = {d for d, one in details.items() if "parent_port_id" in one}
        details = {d: one for d, one in details.items() if d not in strays}
        subports = subports_of(details) if "trunks" in self.datapath.features else {}
        # A subport counts as created again whenever its parent is, or its tag changes.
        tagged = {d: (devices[each.parent_device], each) for d, each in subports.items()}
        also_asked, answers = self._ask_server(tagged, work, staleness)
        details |= {
            device: subports[device].completed(one)
            for device, one in answers.items()
            if one.get("parent_port_id") == subports[device].parent_id
        }
        devices |= tagged
        asked |= also_asked
        fresh = {device: one for device, one in details.items() if device in asked}

        vanished = [] if self._has_learnt else self._vanished(host_ports, details.values())
        qos = self._qos | self._ask_extensions(list((details if work.review else fresh).values()))
        self._follow(details.values())

        self._qos = {one["port_id"]: qos.get(one["port_id"], Qos()) for one in details.values()}
        made = ((device, self._port(device, one)) for device, one in details.items())
        self._ports = {device: port for device, port in made if port}
        self._believed_up |= dict.fromkeys(vanished, True)
        for device in asked & self._believed_up.keys():
            one = fresh.get(device, {})
            believed = _ACTIVE if self._believed_up[device] else constants.PORT_STATUS_DOWN
            # Nova waits for a report each time that it plugs a migration's target.
            is_replugged = one.get("incoming") and devices[device] != self._devices.get(device)
            if one.get("status") != believed or is_replugged:
                del self._believed_up[device]
        # Asking put these subports in BUILD, but their own devices are not wired. Report that.
        self._believed_up |= dict.fromkeys(strays - details.keys(), True)
        self._to_announce.update(details if work.review else ())
        self._to_announce.update(
            device
            for device, one in fresh.items()
            if work.resync
            or one != self._details.get(device)
            or devices[device] != self._devices.get(device)
        )
        self._devices, self._details, self._has_learnt = devices, details, True
        self._subports = subports
        unasked = devices.keys() - asked
        self._stamps = {d: stamp for d, stamp in self._stamps.items() if d in unasked}
        self._stamps |= {device: one["stamp"] for device, one in (answered | answers).items()}

    def _ask_server(
        self, devices: Mapping[str, Hashable], work: Work, staleness: Staleness
    ) -> tuple[set[str], dict[str, ResourceDict]]:
        """The devices that it asked about, and the details, new or kept, of all that have some."""
        asked = {
            d for d, token in devices.items() if work.resync or self._is_stale(d, token, staleness)
        }
        answers = self.plugin.get_devices_details_list(sorted(asked))
        unasked = devices.keys() - asked
        kept = {d: details for d, details in self._details.items() if d in unasked}
        return asked, kept | {each["device"]: each for each in answers if "port_id" in each}

    def _port(self, device: str, details: ResourceDict) -> Port | None:
        """Most passes change few ports, and making or comparing the others again is slow."""
        try:
            rules, qos = self._rules(details), self._qos[details["port_id"]]
            if details != self._details.get(device):
                return to_port(details, rules, qos)
        except (KeyError, TypeError, ValueError) as error:
            LOG.error("Cannot use the server's details of %s: %r", device, error)
            return None
        port = self._ports.get(device)
        if port and (port.rules is not rules or port.qos != qos):
            return replace(port, rules=rules, qos=qos)
        return port

    def _is_stale(self, device: str, token: Hashable, staleness: Staleness) -> bool:
        if device not in self._devices or self._devices[device] != token:
            return True
        if details := self._details.get(device):
            return staleness.is_stale(details, self._believed_up.get(device))
        return staleness.has_arrivals

    def _vanished(self, host_ports: Table, present: Iterable[ResourceDict]) -> list[str]:
        """The ports whose devices went while no agent was there to report it."""
        known = {details["port_id"] for details in present}
        return [
            tap_name(port_id)
            for port_id, port in host_ports.items()
            if port_id not in known
            and port["status"] == _ACTIVE
            and port["vif_type"] in self.datapath.vif_types
        ]

    def _ask_extensions(self, ports: list[ResourceDict]) -> dict[str, Qos]:
        if not ports:
            return {}
        answers = self.extensions.call("qos_for", RequestContext(), ports).values()
        good = [future.result() for future in answers if future.done() and not future.exception()]
        qos = {}
        if len(good) == len(answers):
            qos = {details["port_id"]: Qos() for details in ports}
        else:
            # If the fault is the extension's own, ports are wired with the limits that they had.
            self._check_server()
        for answer in good:
            if isinstance(answer, Mapping):
                qos |= {key: value for key, value in answer.items() if isinstance(value, Qos)}
        return qos

    def _follow(self, ports: Collection[ResourceDict]) -> None:
        """Follow the networks and the groups of these ports, and no others."""
        tunnels = {
            one["network_id"]: (one["network_type"], one["segmentation_id"])
            for one in ports
            if one["network_type"] in self._tunnel_types
        }
        group_ids = {each for one in ports for each in self._group_ids(one) or ()}
        names = {(NETWORK, one["network_id"]) for one in ports}
        names |= {(l2pop.FEED, each) for each in tunnels}
        # The groups too, so that one call fetches all that is new.
        tables = self._tables.follow(names | names_of(group_ids))
        self._tables.keep_only({(HOST_PORTS, self.host), *names, *self._groups.follow(group_ids)})
        if outdated := outdated_networks(ports, {n: tables[n] for n in names - self._followed}):
            self.mark(*outdated)
        self._followed = names
        if self._tunnels:
            self._tunnels.take({each: tables[l2pop.FEED, each] for each in tunnels}, tunnels)
        lacks = any(self._tables.lacks((l2pop.FEED, each)) for each in tunnels)
        if lacks and not self._lacks_l2population:
            LOG.error(
                "Tunnels will reach no other host until l2population is in the server's "
                "[ml2] mechanism_drivers"
            )
        self._lacks_l2population = lacks

    def _check_server(self) -> None:
        """Raise `ServiceUnavailable` unless it answers."""
        self.resources.bulk_pull(PORT, {"id": ["00000000-0000-0000-0000-000000000000"]})

    def _group_ids(self, details: ResourceDict) -> list[str] | None:
        """None for a port that is not filtered, as all are if the server has no groups."""
        return details.get("security_groups") if self._filtering and is_secured(details) else None

    def _rules(self, details: ResourceDict) -> frozenset[Rule] | None:
        ids = self._group_ids(details)
        return None if ids is None else self._groups.rules_of(ids)

    def apply(self, repair: bool) -> None:
        ports = tuple(self._ports[device] for device in sorted(self._ports))
        forwarding = self._tunnels.forwarding(ports) if self._tunnels else {}
        wanted = HostState(ports, forwarding)
        if repair or (wanted, self._devices) != self._applied:
            failed = self.datapath.apply(wanted)
            if news := dict(failed.items() - self._failed.items()):
                self._log_failures(news)
            self._applied, self._failed = (wanted, self._devices), failed
        self._tell_extensions()

    def _log_failures(self, reasons: Mapping[str, str]) -> None:
        """A device that has gone since it was learnt is no error: its VM has stopped."""
        present = self.datapath.devices()
        for device, port in self._ports.items():
            if port.id in reasons:
                is_there = (port.parent_device or device) in present
                level = logging.ERROR if is_there else logging.DEBUG
                LOG.log(level, "Cannot wire port %s: %s", port.id, reasons[port.id])

    def _tell_extensions(self) -> None:
        context = RequestContext()
        for device in self._announced.keys() - self._ports.keys():
            self.extensions.notify("delete_port", context, self._announced.pop(device))
        self._to_announce.intersection_update(self._ports)
        for device in sorted(self._to_announce):
            if self._ports[device].id not in self._failed:
                self._to_announce.remove(device)
                self._announced[device] = self._details[device]
                self.extensions.notify("handle_port", context, self._details[device])

    def report(self) -> None:
        is_up = dict.fromkeys([*self._believed_up, *self._details], False) | {
            device: port.admin_state_up and port.id not in self._failed
            for device, port in self._ports.items()
        }
        news = {d: up for d, up in is_up.items() if self._believed_up.get(d) != up}
        reply = self.plugin.update_device_list(
            [device for device, up in news.items() if up],
            [device for device, up in news.items() if not up],
        )
        refused = {*reply["failed_devices_up"], *reply["failed_devices_down"]}
        for device, up in news.items():
            if device not in refused:
                LOG.info("Device %s is %s", device, "up" if up else "down")
                self._believed_up[device] = up
        self._believed_up = {
            d: up for d, up in self._believed_up.items() if up or d in self._details
        }
        if refused:
            LOG.warning(
                "The server refused the status of %s; it is sent again later", sorted(refused)
            )
        self._announcer.announce(self._ports.values(), self._devices, self._failed)
