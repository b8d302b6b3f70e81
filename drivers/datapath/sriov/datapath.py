"""Make the virtual functions that guests hold match their ports."""

import logging
from collections.abc import Hashable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from oslo_config import cfg

from ml2core.api import placement
from ml2core.api.commands import Commands
from ml2core.api.datapath import Datapath, HostState, Port

from . import options
from .card import Card, Function, Unwired

LOG = logging.getLogger(__name__)


class CardDatapath(Datapath):
    """For cards that switch by themselves. The service that starts a VM gives its function an
    address.
    """

    sysfs = Path("/sys/class/net")
    cards: Sequence[Card]
    excluded_slots: frozenset[str] = frozenset()

    def __init__(self, conf: cfg.ConfigOpts, commands: Commands) -> None:
        super().__init__(conf, commands)
        # By PCI slot, the device for which this process last changed a function.
        self._changed: dict[str, str] = {}
        self._refusals: set[tuple[str, str]] = set()

    def initialize(self) -> None:
        self.commands.require({"ip": "iproute2"})
        for card in self.cards:
            # Not an error: a guest may have the whole card.
            if not card.folder.exists():
                LOG.warning("This host has no device %s; it is used once it appears", card.name)
            elif not card.functions():
                LOG.warning(
                    "%s has no virtual functions; write their number to %s",
                    card.name,
                    card.folder / "device/sriov_numvfs",
                )

    def devices(self) -> Mapping[str, Hashable]:
        return {each.device: each.number for _, each in self._functions() if each.device}

    def apply(self, wanted: HostState) -> Mapping[str, str]:
        ports: dict[str | None, Port] = {port.device: port for port in wanted.ports}
        failed = {}
        refusals = set()
        for card, function in self._functions():
            if port := ports.pop(function.device, None):
                self._changed[function.slot] = port.device
                try:
                    _check_segment(card, port)
                    refused = card.wire(function, port)
                except Unwired as error:
                    failed[port.id] = str(error)
                    refused = card.cut_off(function)
            else:
                refused = self._retire(card, function)
            name = f"port {port.id}" if port else f"virtual function {function.slot}"
            refusals |= {(name, reason) for reason in refused}
        for name, reason in sorted(refusals - self._refusals):
            LOG.warning("A setting of %s is not in force: %s", name, reason)
        self._refusals = refusals
        return failed | {port.id: f"{port.device} is gone" for port in ports.values()}

    def _retire(self, card: Card, function: Function) -> list[str]:
        """A function that never had a port is left alone: the host may use it, as for DPDK."""
        former = self._changed.pop(function.slot, None)
        if former and former != function.device:
            return card.reset(function)
        if function.device and (former or card.was_wired(function)):
            self._changed[function.slot] = function.device
            return card.cut_off(function)
        return []

    def _functions(self) -> Iterator[tuple[Card, Function]]:
        for card in self.cards:
            for function in card.functions():
                if function.slot not in self.excluded_slots:
                    yield card, function


class SriovDatapath(CardDatapath):
    options = placement.with_options(options.OPTIONS, "sriov_nic")
    sections = ("sriov_nic",)
    agent_type = "NIC Switch agent"
    vif_types = ("hw_veb",)
    features = frozenset({"qos"})

    def __init__(self, conf: cfg.ConfigOpts, commands: Commands) -> None:
        super().__init__(conf, commands)
        networks = options.physical_networks(
            "[sriov_nic] physical_device_mappings", conf.sriov_nic.physical_device_mappings
        )
        self.cards = [Card(self.sysfs / name, networks[name], commands) for name in networks]
        self.excluded_slots = options.excluded_slots(conf.sriov_nic.exclude_devices, networks)
        self._resource_providers = placement.configurations(conf, "sriov_nic", networks)

    def configurations(self) -> dict[str, Any]:
        mappings: dict[str, list[str]] = {}
        for card in self.cards:
            mappings.setdefault(card.physical_network, []).append(card.name)
        return {"device_mappings": mappings, **self._resource_providers}


def _check_segment(card: Card, port: Port) -> None:
    segment = port.segment
    if segment.network_type not in ("flat", "vlan"):
        raise Unwired(f"a card carries only flat and VLAN networks, not {segment.network_type}")
    if segment.physical_network != card.physical_network:
        raise Unwired(
            f"it is on {segment.physical_network!r}, but its virtual function belongs to "
            f"{card.name}, which is on {card.physical_network!r}"
        )
