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
    ServiceUnavailable,
    constants,
)
from ml2core.api.commands import Commands
from ml2core.api.datapath import Address, HostState, Port, Qos, Rule, tap_name
from ml2core.rpc import checked, topics
from ml2core.rpc.callbacks.resources import PORT

from ..base import Agent, Work
from ..extensions import AgentExtensionManager
from .announcer import Announcer
from .datapaths import choose_datapath, load_datapath
from .extension import L2AgentExtension, L2AgentExtensionAPI
from .forwarding import TunnelTable
from .ports import is_secured, to_port
from .security import SecurityGroups
from .trunks import Subport, subports_of

LOG = logging.getLogger(__name__)

EXTENSIONS = "ml2core.agent.l2.extensions"
_ACTIVE = constants.PORT_STATUS_ACTIVE
# A server that has just started may answer other calls before l2population's.
_QUERIES_BEFORE_GOING_ON = 6


class L2Agent(Agent):
    """What it marks are ids: of ports, networks and security groups."""

    binary = "ml2-agent-l2"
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
        self._groups = SecurityGroups(self.resources, self.datapath.features)
        self._tunnels = TunnelTable(bus, self.host, self.mark)
        if "incoming" in self.datapath.features:
            self.plugin.wire_incoming_ports()
        self._endpoint: Address | None = None
        self._tunnel_types: Collection[str] = ()
        self._failed_queries = 0
        self._has_learnt = False
        self._applied: tuple[HostState, Mapping[str, Hashable]] | None = None
        # By port id.
        self._qos: dict[str, Qos] = {}
        self._failed: Mapping[str, str] = {}
        # By device. Only devices that are ports of this host have details.
        self._devices: Mapping[str, Hashable] = {}
        self._details: dict[str, ResourceDict] = {}
        self._subports: dict[str, Subport] = {}
        self._ports: dict[str, Port] = {}
        self._believed_up: dict[str, bool] = {}
        self._announced: dict[str, ResourceDict] = {}
        self._to_announce: set[str] = set()

    def initialize(self) -> None:
        self.datapath.initialize()
        reported = self.datapath.configurations()
        if endpoint := reported.get("tunneling_ip"):
            self._endpoint = ipaddress.ip_address(endpoint)
            self._tunnel_types = reported.get("tunnel_types", ())
        if self._filtering and "rules" not in self.datapath.features:
            LOG.warning("The %s datapath does not enforce security groups", self._datapath_name)
            self._filtering = False
        self.workers += self.datapath.watch(self.mark) or [
            PeriodicWorker(self.mark, self.conf.agent.polling_interval)
        ]
        api = L2AgentExtensionAPI(self.datapath, lambda port_ids: self.mark(*port_ids))
        self.extensions.initialize(self.bus, self._datapath_name, api, self.resources, self.resync)
        for topic, method in (
            (topics.PORT_UPDATE, self.port_update),
            (topics.PORT_DELETE, self.port_delete),
            (topics.NETWORK_UPDATE, self.network_update),
        ):
            self.listeners.append(
                self.bus.listen(
                    topic, [method], version="1.4", host=self.host, on_connect=self.resync
                )
            )
        if self._tunnel_types:
            self.listeners.append(self._tunnels.listen_for_fdb_entries(self.bus, self.resync))
        if self._filtering:
            self._groups.subscribe(self.mark, self.resync)

    def configurations(self) -> dict[str, Any]:
        return {
            **self.datapath.configurations(),
            "devices": len(self._ports),
            "l2_population": bool(self._tunnel_types),
        }

    def port_update(self, context: RequestContext, port: object, **_: object) -> None:
        self.mark(checked("port", port, dict[str, Any]).get("id"))

    def port_delete(self, context: RequestContext, port_id: object, **_: object) -> None:
        self.mark(checked("port_id", port_id, str))

    def network_update(self, context: RequestContext, network: object, **_: object) -> None:
        self.mark(checked("network", network, dict[str, Any]).get("id"))

    def learn(self, work: Work) -> None:
        devices = {d: t for d, t in self.datapath.devices().items() if d not in self._subports}
        asked, details = self._ask_server(devices, work)
        strays = {d for d, one in details.items() if "parent_port_id" in one}
        details = {d: one for d, one in details.items() if d not in strays}
        subports = subports_of(details) if "trunks" in self.datapath.features else {}
        # A subport counts as made anew whenever its parent is, or its tag changes.
        tagged = {d: (devices[each.parent_device], each) for d, each in subports.items()}
        also_asked, answers = self._ask_server(tagged, work)
        details |= {
            device: subports[device].completed(one)
            for device, one in answers.items()
            if one.get("parent_port_id") == subports[device].parent_id
        }
        devices |= tagged
        asked |= also_asked
        fresh = {device: one for device, one in details.items() if device in asked}

        vanished = [] if self._has_learnt else self._vanished(details.values())
        qos = self._qos | self._ask_extensions(list(fresh.values()))
        self._follow_tunnels(details.values(), work.resync)
        self._groups.follow(
            {i for one in details.values() for i in self._group_ids(one) or ()},
            lambda group_id: work.resync or group_id in work.marked,
        )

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
        self._to_announce.update(
            device
            for device, one in fresh.items()
            if work.resync
            or one != self._details.get(device)
            or devices[device] != self._devices.get(device)
        )
        self._devices, self._details, self._has_learnt = devices, details, True
        self._subports = subports

    def _ask_server(
        self, devices: Mapping[str, Hashable], work: Work
    ) -> tuple[set[str], dict[str, ResourceDict]]:
        """The devices that it asked about, and the details, new or kept, of all that have some."""
        asked = {d for d, token in devices.items() if self._is_stale(d, token, work)}
        answers = self.plugin.get_devices_details_list(sorted(asked))
        unasked = devices.keys() - asked
        kept = {d: details for d, details in self._details.items() if d in unasked}
        return asked, kept | {each["device"]: each for each in answers if "port_id" in each}

    def _port(self, device: str, details: ResourceDict) -> Port | None:
        """Most passes change few ports, and making or comparing the others anew is slow."""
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

    def _is_stale(self, device: str, token: Hashable, work: Work) -> bool:
        if work.resync or device not in self._devices or self._devices[device] != token:
            return True
        if details := self._details.get(device):
            return details["port_id"] in work.marked or details["network_id"] in work.marked
        # Any port that has just been bound here may be this device's.
        return bool(work.marked)

    def _vanished(self, present: Iterable[ResourceDict]) -> list[str]:
        """The ports whose devices went while no agent was there to report it."""
        filters = {"binding:host_id": [self.host], "status": [_ACTIVE]}
        known = {details["port_id"] for details in present}
        return [
            tap_name(port.id)
            for port in self.resources.bulk_pull(PORT, filters)
            if port.id not in known and port.vif_type in self.datapath.vif_types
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

    def _follow_tunnels(self, ports: Collection[ResourceDict], resync: bool) -> None:
        tunnelled = {
            details["network_id"]: details["segmentation_id"]
            for details in ports
            if details["network_type"] in self._tunnel_types
        }
        try:
            self._tunnels.follow(tunnelled, resync)
        except ServiceUnavailable:
            self._check_server()
            self._failed_queries += 1
            if self._failed_queries < _QUERIES_BEFORE_GOING_ON:
                raise
            if self._failed_queries == _QUERIES_BEFORE_GOING_ON:
                LOG.error(
                    "Tunnels will reach no other host until l2population is in the server's "
                    "[ml2] mechanism_drivers"
                )
        else:
            self._failed_queries = 0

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
        forwarding = self._tunnels.forwarding(ports, self._endpoint) if self._endpoint else {}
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
