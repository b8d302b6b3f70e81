"""Ask the mechanism drivers to bind one port, level by level. The result is not stored here."""

import logging
from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

from msgspec.structs import replace

from ml2core.api import (
    BindingLevel,
    Change,
    Document,
    MechanismDriver,
    Segment,
    constants,
    parsers,
    placement,
)
from ml2core.db.database import DatabaseUnavailable
from ml2core.engine.store import clone

from .. import segments
from ..contexts import Contexts, HostAgents, PortContext
from .model import Binding

LOG = logging.getLogger(__name__)

# Drivers that continue each other's bindings could otherwise fill the document.
_MAX_REASONS = 100

_parse_vif_type = parsers.text(64, min_length=1)
_parse_vif_details = parsers.json_object(constants.MAX_BINDING_JSON)
_parse_status = parsers.optional(parsers.one_of(*constants.PORT_STATUSES))


class DriverHung(Exception):
    """Too many threads are stuck in a driver's `bind_port`. The port must be tried later."""


class Outcome(NamedTuple):
    """What the drivers made of a port, as they saw it."""

    snapshot: Change
    binding: Binding
    #: The port's new status, if the driver gave one.
    status: str | None = None

    @property
    def port_id(self) -> str:
        return str(self.snapshot.current["id"])

    def still_fits(self, port: Document, network: Document) -> bool:
        """Whether what the drivers went by is unchanged, and their segments still exist."""
        present = segments.every_segment(network)
        return (
            Binding.of(port).unbound() == self.binding.unbound()
            and port["fixed_ips"] == self.snapshot.current["fixed_ips"]
            and all(segment in present for segment in self.binding.segments)
        )

    def stored_in(self, port: Document) -> Document:
        return self.binding.stored_in(port | {"status": self.status} if self.status else port)

    def refused(self, refusal: Exception) -> "Outcome":
        """The failure that takes its place when a precommit hook refuses it."""
        if not self.binding.is_bound:
            return self
        *above, last = self.binding.levels
        reason = f"it bound the port, but a precommit hook refused that: {refusal}"
        failed = self.binding.failed().declined_by(last["bound_driver"], len(above), reason)
        return Outcome(self.snapshot, failed)


class _Vif(NamedTuple):
    """What a driver gave to `set_binding`."""

    type: str
    details: dict[str, Any]
    status: str | None


class _Offer(PortContext):
    """What one driver sees in `bind_port`, and what it chose."""

    def __init__(
        self, attempt: "BindAttempt", levels: list[BindingLevel], offered: list[Segment]
    ) -> None:
        change = replace(attempt.change, levels=levels)
        super().__init__(attempt.contexts, change, attempt.context, attempt.agents)
        self._attempt = attempt
        self._offered = offered
        self.reasons: list[str] = []
        self.segment: Segment | None = None
        self.next_segments: list[Segment] = []
        self.vif: _Vif | None = None

    @cached_property
    def segments_to_bind(self) -> list[Segment]:
        return list(clone(self._offered))

    def decline(self, reason: str) -> None:
        self.reasons.append(str(reason))

    def set_binding(
        self, segment_id: str, vif_type: str, vif_details: dict[str, Any], status: str | None = None
    ) -> None:
        if _parse_vif_type(vif_type) in constants.UNBOUND_VIF_TYPES:
            raise ValueError(f"set_binding needs a real VIF type, not {vif_type}")
        details = _parse_vif_details(vif_details)
        status = _parse_status(status)
        self._choose(segment_id)
        self.vif = _Vif(vif_type, details, status)

    def continue_binding(self, segment_id: str, next_segments_to_bind: Sequence[Segment]) -> None:
        if not next_segments_to_bind:
            raise ValueError("continue_binding needs at least one segment for the next level")
        stored = [self._attempt.stored_segment(each.get("id")) for each in next_segments_to_bind]
        self._choose(segment_id)
        self.next_segments = stored

    def allocate_dynamic_segment(self, segment: Segment) -> Segment:
        allocated = super().allocate_dynamic_segment(segment)
        self._attempt.known_segments[allocated["id"]] = allocated.copy()
        return allocated

    def _choose(self, segment_id: str) -> None:
        if self.segment is not None:
            raise ValueError("bind_port may call set_binding or continue_binding only once")
        self.segment = next((each for each in self._offered if each["id"] == segment_id), None)
        if self.segment is None:
            raise ValueError(f"it chose segment {segment_id}, which was not offered")


class BindAttempt:
    def __init__(self, contexts: Contexts, change: Change, agents: HostAgents) -> None:
        self.contexts, self.change, self.agents = contexts, change, agents
        self.context = change.context
        self.known_segments = {segment["id"]: segment for segment in change.segments}
        #: It gathers the reasons of the drivers that decline.
        self._binding = Binding.of(change.current).unbound()
        #: The driver that must bind the last level, or why none may.
        self._owner, self._unowned = self._find_owner()

    def run(self) -> Outcome:
        bound = self._bind_level([], self.change.segments)
        return bound or Outcome(self.change, self._binding.failed())

    def stored_segment(self, segment_id: str | None) -> Segment:
        if segment_id not in self.known_segments:
            network_id = self.change.current["network_id"]
            for network in self.contexts.engine.get("network", [network_id]).values():
                self.known_segments.update((s["id"], s) for s in segments.every_segment(network))
        if segment_id not in self.known_segments:
            raise ValueError(f"it offered segment {segment_id}, which is not one of the network's")
        return self.known_segments[segment_id]

    def _find_owner(self) -> tuple[str | None, str | None]:
        """A port whose bandwidth is allocated in Placement belongs to that provider's driver."""
        try:
            providers = ", ".join(sorted(placement.allocated_providers(self.change.current)))
        except ValueError as error:
            return None, f"the allocation in binding:profile must name providers, but {error}"
        if not providers:
            return None, None
        owners = []
        for name, driver in self.contexts.drivers.mechanisms.binders.items():
            try:
                if driver.responsible_for_ports_allocation(_Offer(self, [], [])):
                    owners.append(name)
            except DatabaseUnavailable:
                raise
            except (Exception, SystemExit):
                LOG.exception("driver %s failed in responsible_for_ports_allocation", name)
        if len(owners) == 1:
            return owners[0], None
        who = f"{' and '.join(owners)} each claim" if owners else "no driver on this host owns"
        return None, f"{who} the allocation in binding:profile, which is on {providers}"

    def _bind_level(self, levels: list[BindingLevel], offered: list[Segment]) -> Outcome | None:
        for name, driver in self.contexts.drivers.mechanisms.binders.items():
            offer = _Offer(self, levels, offered)
            obstacle = self._obstacle(name, driver, levels, offered)
            if obstacle := obstacle or self._ask(name, driver, offer):
                offer.reasons.append(obstacle)
            elif offer.vif and self._owner not in (None, name):
                offer.reasons.append(f"the allocation in binding:profile is {self._owner}'s")
            elif offer.segment is not None:
                deeper = [*levels, BindingLevel(bound_driver=name, bound_segment=offer.segment)]
                if vif := offer.vif:
                    binding = self._binding.bound(vif.type, vif.details, deeper)
                    return Outcome(self.change, binding, vif.status)
                if len(deeper) == constants.MAX_BINDING_LEVELS:
                    offer.reasons.append(f"it asked for more than {len(deeper)} levels")
                elif result := self._bind_level(deeper, offer.next_segments):
                    return result
                else:
                    offer.reasons.append("it bound this level, but no driver bound the next")
            reason = "; ".join(dict.fromkeys(offer.reasons)) or "it gave no reason"
            if len(self._binding.declined) < _MAX_REASONS:
                self._binding = self._binding.declined_by(name, len(levels), reason)
        return None

    def _ask(self, name: str, driver: MechanismDriver, offer: _Offer) -> str | None:
        """An exception counts as declining; its text is the reason."""
        with self.contexts.engine.journal.places.take(f"{name} bind_port") as has_place:
            if not has_place:
                raise DriverHung(f"driver {name} does not return from bind_port")
            try:
                driver.bind_port(offer)
            except DatabaseUnavailable:
                raise
            except (Exception, SystemExit) as error:
                LOG.exception("driver %s failed in bind_port", name)
                return f"bind_port raised {type(error).__name__}: {error}"
        return None

    def _obstacle(
        self, name: str, driver: MechanismDriver, levels: list[BindingLevel], offered: list[Segment]
    ) -> str | None:
        if self._unowned:
            return self._unowned
        bound = {level["bound_segment"]["id"] for level in levels if level["bound_driver"] == name}
        if any(segment["id"] in bound for segment in offered):
            return "it has already bound a segment on offer, at a higher level"
        if not self.change.current["fixed_ips"] and driver.connectivity != "l2":
            return (
                "the port has no IP address, and only a driver whose connectivity is l2 binds "
                f"such a port; this one's is {driver.connectivity}"
            )
        return None
