"""The mechanism driver."""

import contextlib
import functools
from collections.abc import Sequence

import msgspec
from oslo_config import cfg

from ml2core.api import (
    InvalidInput,
    MechanismDriver,
    PeriodicWorker,
    Port,
    PortContext,
    RequestContext,
    ResourceContext,
    ResourceDict,
    ServiceUnavailable,
    Worker,
    constants,
)

from . import bodies
from .client import Client
from .hosts import AGENT_TYPE, HostConfig, Hosts
from .mirror import Mirror
from .options import OPTIONS, check_url
from .status import PortStatus, configured_features

_ACTIVE, _DOWN = constants.PORT_STATUS_ACTIVE, constants.PORT_STATUS_DOWN
_MARKER_SECONDS = 30
_STATUS_SECONDS = 2


class OpenDaylightMechanismDriver(MechanismDriver):
    """Tells OpenDaylight of every change, and binds ports on the hosts that it controls."""

    options = {"ml2_odl": OPTIONS}
    agent_type = AGENT_TYPE
    deferred = True
    runs_routers = True

    @property
    def connectivity(self) -> str:
        return "l2"

    def check_config(self, conf: cfg.ConfigOpts) -> None:
        check_url(conf.ml2_odl.url)
        configured_features(conf.ml2_odl)

    def initialize(self) -> None:
        client = Client(self.core.conf.ml2_odl)
        self.mirror = Mirror(self.core, client, functools.partial(self.core.request_resync, self))
        self.status = PortStatus(self.core, client)
        self.hosts = Hosts(self.core, client, self.status)

    def get_workers(self) -> Sequence[Worker]:
        conf = self.core.conf
        # Each poll of the hosts is their heartbeat.
        seconds = min(conf.ml2_odl.restconf_poll_interval, conf.agent_down_time / 2)
        return [
            PeriodicWorker(self.hosts.report_all, seconds, at_once=True),
            PeriodicWorker(self.mirror.check_marker, min(seconds, _MARKER_SECONDS), at_once=True),
            PeriodicWorker(self.poll_port_status, min(seconds, _STATUS_SECONDS)),
        ]

    def _store(self, context: ResourceContext) -> None:
        self.mirror.store(context.kind, context.current, is_update=context.original is not None)

    def _remove(self, context: ResourceContext) -> None:
        self.mirror.remove(context.kind, context.current["id"])

    create_network_postcommit = update_network_postcommit = _store
    create_subnet_postcommit = update_subnet_postcommit = _store
    create_security_group_postcommit = update_security_group_postcommit = _store
    create_router_postcommit = update_router_postcommit = _store
    create_qos_policy_postcommit = update_qos_policy_postcommit = _store
    create_trunk_postcommit = update_trunk_postcommit = _store
    delete_network_postcommit = delete_subnet_postcommit = delete_port_postcommit = _remove
    delete_security_group_postcommit = delete_security_group_rule_postcommit = _remove
    delete_router_postcommit = delete_floatingip_postcommit = _remove
    delete_qos_policy_postcommit = delete_trunk_postcommit = _remove

    def finish_resync_postcommit(self, context: ResourceContext) -> None:
        self.mirror.remove_leftovers()

    def create_security_group_precommit(self, context: ResourceContext) -> None:
        was_stateful = context.original is None or context.original["stateful"]
        if was_stateful and not context.current["stateful"]:
            raise InvalidInput("OpenDaylight has no stateless security groups. Leave stateful on.")

    update_security_group_precommit = create_security_group_precommit

    def create_security_group_rule_precommit(self, context: ResourceContext) -> None:
        if not bodies.is_understood(context.current):
            raise InvalidInput(
                "OpenDaylight has no address groups. Use remote_ip_prefix or remote_group_id."
            )

    def create_security_group_rule_postcommit(self, context: ResourceContext) -> None:
        if bodies.is_understood(context.current):
            self._store(context)

    def create_floatingip_postcommit(self, context: ResourceContext) -> None:
        """The controller gives no status, so an address is ACTIVE once it has received its port."""
        self._store(context)
        request, sent = RequestContext(), context.current
        status = _ACTIVE if sent["port_id"] else _DOWN
        for now in self.core.get_resources(request, "floatingip", {"id": [sent["id"]]}):
            if now["port_id"] == sent["port_id"] and now["status"] != status:
                self.core.update_status(request, "floatingip", sent["id"], status)

    update_floatingip_postcommit = create_floatingip_postcommit

    def create_port_postcommit(self, context: PortContext) -> None:
        port = dict(context.current)
        if not port["tenant_id"]:
            # A router's gateway has no project, and the controller needs one.
            port["project_id"] = port["tenant_id"] = context.network.current["tenant_id"]
        self.mirror.store("port", port, is_update=context.original is not None)

    def update_port_postcommit(self, context: PortContext) -> None:
        self.create_port_postcommit(context)
        # The status is polled only on hosts that have an agent.
        is_unknown = self._is_newly_bound(context) and not context.host_agents(AGENT_TYPE)
        if is_unknown and (configurations := self.hosts.ask(context.host)):
            self.hosts.report(context.host, configurations)

    def bind_port(self, context: PortContext) -> None:
        if (configurations := self._configurations(context)) is None:
            return
        port, host = context.current, f"host {context.host}"
        try:
            config = msgspec.convert(dict(configurations), HostConfig)
        except msgspec.ValidationError as error:
            context.decline(f"{host} has a malformed configuration: {error}")
            return
        wanted = port["binding:vnic_type"]
        vnic = next((v for v in config.supported_vnic_types if v.vnic_type == wanted), None)
        if vnic is None:
            context.decline(f"{host} does not have {wanted} in its supported_vnic_types")
            return
        is_ready = port["admin_state_up"] and not config.reports_port_status
        for segment in context.segments_to_bind:
            if obstacle := config.obstacle(segment):
                context.decline(f"{host} {obstacle}")
                continue
            status = _ACTIVE if is_ready else _DOWN
            context.set_binding(segment["id"], vnic.vif_type, vnic.details_for(port), status)
            return

    def update_port_precommit(self, context: PortContext) -> None:
        if self._is_newly_bound(context) and context.status != _ACTIVE:
            self.core.add_provisioning_component(
                context.plugin_context, context.current["id"], "port", constants.L2_AGENT_ENTITY
            )

    def poll_port_status(self) -> None:
        request = RequestContext()
        hosts = [a["host"] for a in self.core.get_agents(request, {"agent_type": [AGENT_TYPE]})]
        waiting = {"binding:host_id": hosts, "status": [_DOWN], "admin_state_up": [True]}
        if hosts and (
            ports := list(filter(self._has_bound, self.core.get_ports(request, waiting)))
        ):
            # The slower polls log an outage.
            with contextlib.suppress(ServiceUnavailable):
                self.status.activate_ready(ports)

    def _configurations(self, context: PortContext) -> ResourceDict | None:
        """Those of the port's host. Without them it declines."""
        for agent in context.host_agents(AGENT_TYPE):
            if agent["alive"]:
                return dict(agent["configurations"])
            last = agent["heartbeat_timestamp"]
            context.decline(f"OpenDaylight has not listed host {context.host} since {last} UTC")
            return None
        try:
            configurations = self.hosts.ask(context.host)
        except ServiceUnavailable as error:
            context.decline(f"host {context.host} has no {AGENT_TYPE} agent yet. {error}")
            return None
        if configurations is None:
            context.decline(f"OpenDaylight has no {AGENT_TYPE} configuration of {context.host}")
        return configurations

    def _is_newly_bound(self, context: PortContext) -> bool:
        is_new = context.original_vif_type in constants.UNBOUND_VIF_TYPES
        has_moved = context.original_host != context.host
        return (is_new or has_moved) and self._has_bound(context.current)

    def _has_bound(self, port: Port) -> bool:
        names = port["binding:vif_details"].get("bound_drivers", {}).values()
        return any(self.core.get_mechanism_driver(name) is self for name in names)
