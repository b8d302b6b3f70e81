"""The service that sends Nova its events."""

import logging
from collections.abc import Iterator, Mapping, Sequence

from oslo_config import cfg

from ml2core.api import Change, Document, Recipient, ResourceExtension, ServicePlugin, stored

from . import events

LOG = logging.getLogger(__name__)

_SWITCHES = [
    cfg.BoolOpt(
        "notify_nova_on_port_status_changes",
        default=True,
        help="Tell Nova when a VM's port is plugged or unplugged, if [nova] is filled in.",
    ),
    cfg.BoolOpt(
        "notify_nova_on_port_data_changes",
        default=True,
        help="Tell Nova when a VM's port or floating IP changes, if [nova] is filled in.",
    ),
]
_WAYS_TO_NOVA = [
    cfg.StrOpt(
        "auth_type",
        deprecated_name="auth_plugin",
        help="How to log in to Keystone, such as password. Setting it turns on the events for "
        "Nova, and the section then takes all of keystoneauth's options, as [placement] "
        "does.",
    ),
    cfg.StrOpt("auth_section", help="Another section that has auth_type and the account."),
    cfg.StrOpt("endpoint_override", help="Nova's URL, with /v2.1, in place of the catalog's."),
]
# A host has reported a device up, though its port is bound to another.
_DEVICE = "port_device"


class NovaService(ServicePlugin, Recipient):
    """Tells Nova what happens to its servers' ports."""

    name = "nova"
    batch_size = 100
    options = {"DEFAULT": _SWITCHES, "nova": _WAYS_TO_NOVA}

    def check_config(self, conf: cfg.ConfigOpts) -> None:
        self.is_configured = False
        if any(conf.nova[each.dest] for each in _WAYS_TO_NOVA):
            # A server without Nova saves the time and memory that keystoneauth takes.
            from .client import Client

            self._client = Client(conf)
            self.is_configured = self._client.is_configured
        self._tells_status = self.is_configured and conf.notify_nova_on_port_status_changes
        self._tells_data = self.is_configured and conf.notify_nova_on_port_data_changes
        self._warn_of_mistakes(conf)

    def get_api_resources(self) -> Sequence[ResourceExtension]:
        return [events.PortEvents()] if self._tells_status or self._tells_data else []

    def get_recipients(self) -> Sequence[Recipient]:
        return [self] if self._tells_status or self._tells_data else []

    def _warn_of_mistakes(self, conf: cfg.ConfigOpts) -> None:
        if self.is_configured and "linuxbridge" in conf.ml2.mechanism_drivers:
            LOG.warning(
                "[ml2] mechanism_drivers has linuxbridge, whose ports (vif_type=bridge) Nova 34 "
                "and later refuse. Use openvswitch on compute hosts."
            )
        for name in (each.dest for each in _SWITCHES):
            where = conf.get_location(name)
            is_written = where is not None and where.location.is_user_controlled
            if is_written and conf[name] and not self.is_configured:
                LOG.warning("%s is true, but Nova gets no events until [nova] has auth_type", name)

    def wants(self, change: Change) -> bool:
        if change.kind == "floatingip":
            is_only_status = change.alters("status") and not change.alters(
                "port_id", "fixed_ip_address"
            )
            return self._tells_data and not is_only_status and bool(_port_ids(change))
        return change.kind == events.KIND or (change.kind == _DEVICE and self._tells_status)

    def deliver(self, changes: Sequence[Change]) -> None:
        ports = self.core.store.get("port", {each for c in changes for each in _port_ids(c)})
        due = [event for change in changes for event in _events(change, ports)]
        # Of equal events only the last is sent.
        due = [event for number, event in enumerate(due) if event not in due[number + 1 :]]
        if due:
            self._client.send(due, changes[0].context.request_id)


def _port_ids(change: Change) -> list[str]:
    if change.kind != "floatingip":
        return [change.current["id"]]
    return [
        each["port_id"] for each in (change.original, change.current) if each and each["port_id"]
    ]


def _events(change: Change, ports: Mapping[str, Document]) -> Iterator[events.Event]:
    """What to send for a change, now that the ports are as they are."""
    for port in map(ports.get, _port_ids(change)):
        if change.kind == events.KIND:
            if events.still_holds(change.current["facts"], port):
                yield change.current["event"]
        elif port is None or not stored.is_vm_port(port):
            continue
        elif change.kind == "floatingip":
            yield events.event(events.CHANGED, port)
        elif events.target_still_holds(change.current, port):
            yield events.event(events.PLUGGED, port, status="completed")
