"""What the core does for a port's inactive bindings: bind them, and keep their segments."""

from collections.abc import Callable, Sequence
from typing import TypeVar

from msgspec.structs import replace

from ml2core.api import (
    Change,
    Conflict,
    Document,
    Edit,
    RequestContext,
    ResourceExtension,
    Segment,
    ServiceUnavailable,
)
from ml2core.engine.write import Write

from .. import segment_release, segments
from ..contexts import Contexts, HostAgents
from .attempt import BindAttempt, DriverHung, Outcome
from .model import HOST, INACTIVE, Binding

_T = TypeVar("_T")

_MAX_ROUNDS = 10


class InactiveBindings(ResourceExtension[Write]):
    name = "port"

    def __init__(self, contexts: Contexts) -> None:
        self._contexts, self._engine = contexts, contexts.engine

    def prepare(self, write: Write, edits: Sequence[Edit]) -> None:
        """A host has one binding, so a port that is put on a host loses its inactive one there."""
        for edit in edits:
            if (port := edit.document) and INACTIVE in port:
                port[INACTIVE] = [each for each in port[INACTIVE] if each[HOST] != port[HOST]]

    def changed(self, write: Write, changes: Sequence[Change]) -> None:
        for change in changes:
            if change.operation == "delete" and change.inactive_bindings:
                segment_release.free_spare(
                    write, change.current["network_id"], change.current["id"]
                )
            elif change.original_inactive_bindings:
                segment_release.free_spare(write, change.current["network_id"])

    def try_binding(
        self,
        context: RequestContext,
        port_id: str,
        wanted: Callable[[Document], Document],
        keep: Callable[[Write, Document, Document], _T],
    ) -> _T:
        """`ml2core.api.Core` documents it."""
        outcome: Outcome | None = None
        allocated: list[Segment] = []

        def keep_or_describe(write: Write) -> tuple[_T] | Change:
            port = write.require("port", port_id)
            binding = wanted(port)
            trial = Binding.of(port).unbound().stored_in(port) | binding
            if Binding.of(trial).is_bound:
                return (keep(write, port, binding),)
            if outcome and outcome.still_fits(trial, write.get_one("network", port["network_id"])):
                return (keep(write, port, outcome.stored_in({})),)
            now = write.describe("port", "update", port)
            return replace(now, current=now.current | Binding.of(trial).shown(), levels=[])

        try:
            for _ in range(_MAX_ROUNDS):
                result = self._engine.write(context, keep_or_describe)
                if isinstance(result, tuple):
                    return result[0]
                outcome, new = self._ask_drivers(result)
                allocated += new
        finally:
            if allocated:
                self._engine.write(
                    context, lambda write: segment_release.release_unused(write, allocated)
                )
        raise Conflict(f"Port {port_id} kept changing while it was being bound. Try again.")

    def _ask_drivers(self, trial: Change) -> tuple[Outcome, list[Segment]]:
        """Also returns the new dynamic segments. No hook follows, so no driver would free them."""
        networks = self._engine.get("network", [trial.current["network_id"]]).values()
        old = {each["id"] for network in networks for each in segments.every_segment(network)}
        attempt = BindAttempt(self._contexts, trial, HostAgents(self._engine))
        try:
            outcome = attempt.run()
        except DriverHung as error:
            raise ServiceUnavailable(f"The port cannot be bound now, since {error}.") from None
        return outcome, [each for key, each in attempt.known_segments.items() if key not in old]
