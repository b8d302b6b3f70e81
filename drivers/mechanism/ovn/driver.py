"""The mechanism driver."""

import contextlib
import logging
from collections.abc import Sequence
from functools import partial
from importlib.util import find_spec

from oslo_config import cfg

from ml2core.api import (
    BadRequest,
    ConfigError,
    Dataplane,
    InvalidInput,
    MechanismDriver,
    NetworkContext,
    PeriodicWorker,
    PortContext,
    RequestContext,
    ResourceContext,
    ServiceUnavailable,
    SubnetContext,
    Worker,
    constants,
    stored,
)

from . import agents, binding, metadata
from .audit import Audit
from .chassis import AGENT_TYPES, CONTROLLER, GATEWAY
from .mirror import Mirror, Outcome
from .options import GLOBAL_OPTIONS, OPTIONS, check_connection
from .ovsdb import Database, Refused
from .placement import Placement
from .refusals import Refusal
from .resources import Scope
from .status import Status
from .translation import groups, routers

LOG = logging.getLogger(__name__)

#: OVN's tunnel headers, with its Geneve option.
_GENEVE_HEADER = 38
#: Each is a row, and several flows on every chassis.
_MAX_FORWARDED_PORTS = 1024


class OvnMechanismDriver(MechanismDriver):
    """Has OVN switch, route, filter and serve DHCP, and binds ports on its chassis."""

    options = {"ovn": OPTIONS, "ovn_nb_global": GLOBAL_OPTIONS}
    agent_type = CONTROLLER
    supported_vnic_types = binding.VNIC_TYPES
    deferred = True
    runs_routers = True
    follows_inactive_bindings = True
    needs_replay = False

    @property
    def connectivity(self) -> str:
        return "l2"

    def check_config(self, conf: cfg.ConfigOpts) -> None:
        if not find_spec("ovsdbapp"):
            raise ConfigError("[ml2] mechanism_drivers has ovn. Run: pip install 'ml2core[ovn]'")
        check_connection(conf.ovn, "nb")
        check_connection(conf.ovn, "sb")
        self._northbound, self._southbound = Database(conf.ovn, "nb"), Database(conf.ovn, "sb")
        self.router_placement = Placement(self, self._northbound)
        self.dataplane = Dataplane(
            remote_groups_cover_pairs=False,
            other_agent_types=(GATEWAY,),
            keeps_local_networks_local=False,
            needs_binding=False,
            agent_finds_neighbours=True,
            answers_dhcp=True,
            has_firewall=False,
            translates_only_at_gateway=True,
            forwards_ports_at_sender=True,
            snat_covers_routed_subnets=conf.ovn.ovn_router_indirect_snat,
        )

    def initialize(self) -> None:
        conf = self.core.conf
        self._mirror = Mirror(self.core, self._northbound, self._southbound)
        name = next(name for name, each in self.core.mechanism_drivers.items() if each is self)
        self._status = Status(self.core, self._southbound, name)
        if (
            "geneve" in conf.ml2.type_drivers
            and conf.ml2_type_geneve.max_header_size < _GENEVE_HEADER
        ):
            LOG.warning(
                "Set [ml2_type_geneve] max_header_size to %d or more. Otherwise new networks get "
                "an MTU that OVN's tunnels cannot carry.",
                _GENEVE_HEADER,
            )
        if self.core.get_service_plugin("firewall"):
            LOG.warning("OVN's routers do not enforce firewall groups, which will stay inactive.")

    def get_workers(self) -> Sequence[Worker]:
        # Here, since ovsdbapp is an extra, and the options are read without it.
        from .watcher import Watcher

        conf, mirror = self.core.conf, self._mirror
        seconds, interval = conf.agent_down_time / 4, conf.ovn.audit_interval
        calling = agents.RollCall(self._northbound, seconds * 0.9, mirror.settings.global_options)
        compare = partial(self._mend_everything, trusting=False)
        audit = Audit(interval, compare, glance=lambda: mirror.mend(Scope()))
        return [
            Watcher(self.core, self._southbound, self._status, audit.request),
            PeriodicWorker(calling.ask, seconds, at_once=True),
            PeriodicWorker(audit.run_if_due, min(interval or 1, 1)),
        ]

    # Rows follow the resources as they are now. So a call only says where to look.

    def postcommit_batch(self, calls: Sequence[tuple[str, ResourceContext]]) -> None:
        scope = Scope()
        for hook, context in calls:
            if hook == "create_port_postcommit":
                scope.new.add(context.current["id"])
            if context.kind == "agent":
                self.delete_agent_postcommit(context)
            else:
                scope.add_change(context)
        outcome = self._mirror.mend(scope)
        for refusal in outcome.refusals:
            if any(refusal.concerns(context.current["id"]) for _, context in calls):
                raise Refused(str(refusal))
        self._follow(outcome)

    def _mend(self, context: ResourceContext) -> None:
        self.postcommit_batch([("", context)])

    def create_port_postcommit(self, context: PortContext) -> None:
        self.postcommit_batch([("create_port_postcommit", context)])

    create_network_postcommit = update_network_postcommit = delete_network_postcommit = _mend
    create_subnet_postcommit = update_subnet_postcommit = delete_subnet_postcommit = _mend
    update_port_postcommit = delete_port_postcommit = _mend
    create_trunk_postcommit = update_trunk_postcommit = delete_trunk_postcommit = _mend
    create_router_postcommit = update_router_postcommit = delete_router_postcommit = _mend
    create_floatingip_postcommit = update_floatingip_postcommit = _mend
    create_security_group_postcommit = update_security_group_postcommit = _mend
    create_address_group_postcommit = update_address_group_postcommit = _mend
    delete_floatingip_postcommit = delete_security_group_postcommit = _mend
    delete_address_group_postcommit = update_qos_policy_postcommit = _mend

    def finish_resync_postcommit(self, context: ResourceContext) -> None:
        if refusals := self._mend_everything(trusting=True):
            raise Refused(f"{refusals[0]} (rows refused in all: {len(refusals)})")

    def delete_agent_postcommit(self, context: ResourceContext) -> None:
        if context.current["agent_type"] in (CONTROLLER, GATEWAY) and not context.current["alive"]:
            agents.remove_chassis(self._southbound, context.current)

    def _follow(self, outcome: Outcome) -> None:
        self._status.follow_rows(outcome.resources)
        ports = outcome.resources.ports
        if bound := [key for key, port in ports.items() if self._status.has_bound(port)]:
            try:
                self._status.follow_chassis(bound)
            except ServiceUnavailable as error:
                # The watcher asks for an audit when it is back.
                LOG.debug("The status of ports stays as it is for now: %s", error)

    def _mend_everything(self, *, trusting: bool) -> Sequence[Refusal]:
        outcome = self._mirror.mend(Scope(is_everything=True), trusting=trusting)
        for refusal in outcome.refusals:
            LOG.warning("%s", refusal)
        if outcome.operations and not outcome.refusals:
            LOG.info("Brought OVN in step, with %d operations", outcome.operations)
        self._follow(outcome)
        if self.core.conf.ovn.ovn_metadata_enabled:
            for network_id in metadata.unprovided(outcome.resources):
                with contextlib.suppress(InvalidInput):
                    self._provide_metadata(RequestContext(), network_id)
        return outcome.refusals

    # What happens in the transaction.

    def create_network_precommit(self, context: NetworkContext) -> None:
        for segment in context.network_segments:
            if segment["network_type"] not in binding.NETWORK_TYPES:
                raise InvalidInput(
                    f"OVN does not carry {segment['network_type']} networks. Use one of "
                    f"{', '.join(binding.NETWORK_TYPES)}."
                )
        self._provide_metadata(context.plugin_context, context.current["id"])

    def create_subnet_precommit(self, context: SubnetContext) -> None:
        self._provide_metadata(context.plugin_context, context.current["network_id"])

    update_subnet_precommit = create_subnet_precommit

    def _provide_metadata(self, context: RequestContext, network_id: str) -> None:
        if self.core.conf.ovn.ovn_metadata_enabled:
            self.core.store.write(context, partial(metadata.provide, self.core, network_id))

    def create_security_group_rule_precommit(self, context: ResourceContext) -> None:
        rule = context.current
        has_ports = rule["port_range_min"] is not None or rule["port_range_max"] is not None
        if has_ports and groups.protocol_number(rule) not in (*groups.WITH_PORTS, *groups.ICMP):
            raise InvalidInput(
                f"OVN cannot match the ports of protocol {rule['protocol']}. Leave the range out."
            )

    def create_port_forwarding_precommit(self, context: ResourceContext) -> None:
        if (protocol := context.current["protocol"]) not in routers.FORWARDED_PROTOCOLS:
            raise InvalidInput(f"OVN does not forward {protocol}. Use tcp, udp or sctp.")
        if len(stored.forwarded_ports(context.current, "external")) > _MAX_FORWARDED_PORTS:
            raise InvalidInput(
                f"OVN needs a row for each forwarded port, so a range may have at most "
                f"{_MAX_FORWARDED_PORTS}. Associate the floating IP with the port instead."
            )

    update_port_forwarding_precommit = create_port_forwarding_precommit

    def update_agent_precommit(self, context: ResourceContext) -> None:
        agent, before = context.current, context.original or {}
        is_disabled = before.get("admin_state_up") and not agent["admin_state_up"]
        if is_disabled and agent["agent_type"] in AGENT_TYPES:
            raise BadRequest("An OVN agent cannot be disabled. Stop its program instead.")

    def check_vlan_transparency(self, context: NetworkContext) -> bool:
        return all(segment["network_type"] != "flat" for segment in context.network_segments)

    def bind_port(self, context: PortContext) -> None:
        binding.bind(context, self.core.conf)

    def update_port_precommit(self, context: PortContext) -> None:
        is_new = context.original_vif_type in constants.UNBOUND_VIF_TYPES
        if is_new and self._status.has_bound(context.current):
            self.core.add_provisioning_component(
                context.plugin_context, context.current["id"], "port", constants.L2_AGENT_ENTITY
            )
