"""Change a server's allocation in Placement and its ports' policies together, or neither.

Placement goes first, with no transaction open:

1. The ports are marked with a *claim*, and the journal is told of it.
2. Placement is changed.
3. The client's write stores the new policy, and removes the marks.

A mark that is left means that step 3 has not happened. The request then undoes step 2, or else
the journal or the server's next claim does. A server has one claim at a time, so Placement's
amounts show whether it was made.
"""

import contextlib
import logging
import time
import uuid
from collections.abc import Iterable, Iterator, Sequence
from typing import TypedDict

import msgspec

from ml2core.api import (
    Change,
    Conflict,
    Document,
    Prerequisite,
    Recipient,
    RequestContext,
    ServiceUnavailable,
    Store,
    Write,
)

from ..endpoint import Unreachable
from ..placement_client import Client, Refused
from . import ledger
from .ledger import Move, Shift

LOG = logging.getLogger(__name__)

_KIND = "placement_claim"
# The key of a port's document.
_MARK = "_placement_claim"
_POLL_SECONDS = 0.1
_BUSY = "Another change of this server's bandwidth has not ended. Try again shortly."


class Claim(msgspec.Struct, frozen=True):
    id: str
    port_ids: list[str]


class Mark(TypedDict):
    claim_id: str
    #: The request that may use it. None once it is being undone.
    request_id: str | None
    #: The `Shift.terms` that were claimed for this port.
    terms: list[object]
    #: All that the claim changes for the port's server.
    moves: list[Move]
    #: When others stop waiting for the request.
    expires: float


class Claims(Recipient):
    name = "placement-claims"

    def __init__(self, store: Store, placement: Client) -> None:
        self._store, self._placement = store, placement
        self._patience = placement.timeout + 5

    def use(self, write: Write, shifts: Sequence[Shift], new_ports: Sequence[Document]) -> None:
        """Step 3, if this request has claimed just these shifts. If not, it must first."""
        if not self._placement.is_configured:
            raise Conflict(
                f"Port {shifts[0].port['id']} has bandwidth allocated in Placement, which this "
                "server cannot change. Fill in [placement], or detach the port first.",
                error_type="QosPlacementAllocationConflict",
            )
        marks = [shift.port.get(_MARK) for shift in shifts]
        claimed = [mark and (mark["request_id"], mark["terms"]) for mark in marks]
        if claimed != [(write.context.request_id, shift.terms) for shift in shifts]:
            raise Prerequisite(_BUSY, self._claimed(write.context.request_id, shifts))
        port_ids = {shift.port["id"] for shift in shifts}
        for port in new_ports:
            if port["id"] in port_ids:
                del port[_MARK]

    @contextlib.contextmanager
    def _claimed(self, request_id: str, shifts: Sequence[Shift]) -> Iterator[None]:
        """Steps 1 and 2. After a clash the write runs with no claim, and so asks again."""
        servers = {shift.server for shift in shifts}
        with _in_the_api_s_terms():
            consumers = ledger.read(self._placement, servers)
        moves = ledger.moves_for(shifts, consumers)
        claim = Claim(str(uuid.uuid4()), [shift.port["id"] for shift in shifts])
        context = RequestContext(request_id=request_id)
        if not self._store.write(context, lambda write: self._mark(write, claim, shifts, moves)):
            self._wait_for_turn(servers)
            yield
            return
        try:
            with _in_the_api_s_terms():
                self._make(claim, consumers, moves)
        except ServiceUnavailable:
            # Placement may have acted all the same. The client need not wait to learn that.
            self._leave_to_the_journal(claim)
            raise
        try:
            yield
        finally:
            try:
                self._undo(claim)
            except (Refused, Unreachable):
                self._leave_to_the_journal(claim)

    def _mark(
        self, write: Write, claim: Claim, shifts: Sequence[Shift], moves: Sequence[Move]
    ) -> bool:
        """False if a port has changed meanwhile, or its server has another claim."""
        ports = write.lock("port", claim.port_ids)
        servers = {shift.server for shift in shifts}
        for server in sorted(servers):
            write.lock_name(f"bandwidth of {server}")
        if not all(shift.fits(ports.get(shift.port["id"])) for shift in shifts):
            return False
        if self._marked_of(servers):
            return False
        request_id, expires = write.context.request_id, time.time() + self._patience
        for shift in shifts:
            mark = Mark(
                claim_id=claim.id,
                request_id=request_id,
                terms=shift.terms,
                moves=[move for move in moves if move.server == shift.server],
                expires=expires,
            )
            write.amend("port", ports[shift.port["id"]] | {_MARK: mark})
        current, request = msgspec.to_builtins(claim), write.context.to_dict()
        write.announce(Change(kind=_KIND, operation="create", current=current, request=request))
        return True

    def _marked_of(self, servers: Iterable[str]) -> list[Document]:
        of_servers = self._store.columns("port")["device_id"].in_(servers)
        return [port for port in self._store.find("port", of_servers) if _MARK in port]

    def _wait_for_turn(self, servers: Iterable[str]) -> None:
        # The journal's next try may be a minute away, or an operator may have dropped its call.
        left = list(filter(_has_expired, self._marked_of(servers)))
        for claim_id in {port[_MARK]["claim_id"] for port in left}:
            with contextlib.suppress(Refused, Unreachable):
                self._undo(Claim(claim_id, [port["id"] for port in left]))
        deadline = time.monotonic() + self._patience
        while self._marked_of(servers):
            if time.monotonic() > deadline:
                raise Conflict(_BUSY)
            time.sleep(_POLL_SECONDS)

    def _make(self, claim: Claim, consumers: ledger.Consumers, moves: Sequence[Move]) -> None:
        try:
            ledger.apply(self._placement, consumers, moves)
        except Refused as error:
            if error.status < 500:
                self._set_marks(claim, None)
            if error.code != "placement.concurrent_update":
                raise

    def wants(self, change: Change) -> bool:
        return change.kind == _KIND

    def deliver(self, changes: Sequence[Change]) -> None:
        """Wait for the request to end, and undo what it has left."""
        for change in changes:
            claim = msgspec.convert(change.current, Claim)
            while not all(map(_has_expired, self._marked(claim))):
                time.sleep(_POLL_SECONDS)
            self._undo(claim)

    def _leave_to_the_journal(self, claim: Claim) -> None:
        self._set_marks(claim, {"request_id": None, "expires": 0})

    def _undo(self, claim: Claim) -> None:
        """Take back the claim, unless it was used."""
        if not self._marked(claim) or not self._set_marks(claim, {"request_id": None}):
            return
        consumers = ledger.read(self._placement, (move.server for move in self._moves(claim)))
        # The marks are read again after Placement. So if another has undone the claim meanwhile,
        # either they are gone or Placement refuses our generation.
        ledger.apply(self._placement, consumers, ledger.reverse(self._moves(claim), consumers))
        self._set_marks(claim, None)

    def _moves(self, claim: Claim) -> list[Move]:
        return list({Move(*move) for port in self._marked(claim) for move in port[_MARK]["moves"]})

    def _marked(self, claim: Claim) -> list[Document]:
        return _with_mark(claim, self._store.get("port", claim.port_ids).values())

    def _set_marks(self, claim: Claim, update: dict[str, object] | None) -> bool:
        """Update the claim's marks, or remove them. False if it has none."""

        def work(write: Write) -> bool:
            ports = _with_mark(claim, write.lock("port", claim.port_ids).values())
            for port in map(dict, ports):
                mark = port.pop(_MARK)
                write.amend("port", port | {_MARK: mark | update} if update else port)
            return bool(ports)

        return self._store.write(RequestContext(), work)


def _has_expired(port: Document) -> bool:
    return bool(port[_MARK]["expires"] <= time.time())


def _with_mark(claim: Claim, ports: Iterable[Document]) -> list[Document]:
    return [port for port in ports if _MARK in port and port[_MARK]["claim_id"] == claim.id]


@contextlib.contextmanager
def _in_the_api_s_terms() -> Iterator[None]:
    """Placement's own words name providers and addresses, which are not for every client."""
    try:
        yield
    except (Refused, Unreachable) as error:
        LOG.warning("a server's bandwidth was not changed: %s", error)
        if isinstance(error, Refused) and error.status < 500:
            raise Conflict(
                "The host of a port does not have the bandwidth that this policy asks for. Choose "
                "a lower minimum, or move the server.",
                error_type="QosPlacementAllocationUpdateConflict",
            ) from None
        raise ServiceUnavailable(
            "Placement is not answering, so the minimum bandwidth of a server's port cannot change "
            "now. Try again later."
        ) from None
