"""The examination of a type driver. Its methods are called as the server would call them."""

import contextlib
import itertools
import time
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ml2core.api import InUse, InvalidInput, NoNetworkAvailable
from ml2core.managers.type_manager import SEGMENT_KEYS

from . import rules
from .bench import Bench
from .guards import Forbidden, no_io, writes
from .report import Report, Rule, raised
from .settings import TypeSettings

# Not the API's typed one, since the kit makes and receives malformed segments too.
Segment = dict[str, Any]

_ALLOCATE, _RESERVE = "allocate_tenant_segment", "reserve_provider_segment"
_RELEASE, _VALIDATE = "release_segment", "validate_provider_segment"
_PHYSICAL, _ID = "physical_network", "segmentation_id"
_MAX_POOL, _MAX_FILL_SECONDS = 5000, 1.5


class _Ended(Exception):
    """A fault has been noted, and the scene cannot go on."""


def examine(contract: TypeSettings, report: Report, directory: Path) -> None:
    scenes = (_validation, _reservations, _rollbacks, _servers, _filling, _networks)
    with Bench(contract, report, directory) as bench:
        bench.start_workers()
        pool = _Pool(contract, bench)
        for scene in scenes:
            with contextlib.suppress(_Ended):
                scene(pool)
            with contextlib.suppress(_Ended):
                pool.release_all()


class _Pool:
    """The driver, and the kit's own account of what it has allocated."""

    def __init__(self, contract: TypeSettings, bench: Bench) -> None:
        self.contract, self.bench, self.report = contract, bench, bench.report
        self.server = bench.server
        self.type = bench.subject.get_type()
        self.taken: dict[tuple[Any, Any], Segment] = {}
        #: Segments that have passed validation, whole or partial.
        self.valid: list[Segment] = []

    def segment(self, physical: str | None = None, number: int | None = None) -> Segment:
        return {"network_type": self.type, _PHYSICAL: physical, _ID: number}

    def call(self, rule: Rule, name: str, *args: Any, may_raise: Any = ()) -> Any:
        """Returns the result, or the error if it is one that the method may raise."""
        method = getattr(self.server.drivers.types.drivers[self.bench.name], name)
        try:
            with self.server.core.transaction() as session, no_io(self.report, name):
                return (
                    method(session, *args)
                    if name in (_ALLOCATE, _RESERVE, _RELEASE)
                    else method(*args)
                )
        except may_raise as error:
            return error
        except Forbidden:
            raise _Ended from None
        except Exception as error:
            given = f"for {args[0]} " if args and name != _ALLOCATE else ""
            self.report.fault(rule, name, given + raised(error))
            raise _Ended from None

    @contextlib.contextmanager
    def rolled_back(self) -> Iterator[None]:
        before = dict(self.taken)
        try:
            with contextlib.suppress(InterruptedError), self.server.core.transaction():
                yield
                raise InterruptedError
        finally:
            self.taken = before

    def accepts(self, segment: Segment) -> bool:
        return not self.call(rules.VALIDATES, _VALIDATE, dict(segment), may_raise=InvalidInput)

    def is_partial(self, segment: Segment) -> bool:
        return bool(self.call(rules.WHOLE, "is_partial_segment", dict(segment)))

    def allocate(self, rule: Rule = rules.UNIQUE) -> Segment | None:
        # A driver that raises here has most likely run out.
        found = self.call(rules.EXHAUSTION, _ALLOCATE, {"project_id": "kit"})
        return None if found is None else self._note(rule, _ALLOCATE, {}, found)

    def reserve(self, wanted: Segment, rule: Rule = rules.UNIQUE) -> Segment | Exception:
        is_taken = _key(wanted) in self.taken
        blame = rules.EXHAUSTION if self.is_partial(wanted) else rule if is_taken else rules.WHOLE
        refusals = InUse if is_taken else (InUse, NoNetworkAvailable, InvalidInput)
        found = self.call(blame, _RESERVE, dict(wanted), {"project_id": "kit"}, may_raise=refusals)
        return found if isinstance(found, Exception) else self._note(rule, _RESERVE, wanted, found)

    def take(self) -> Segment:
        """Any segment that can be told from others. Without one the scene ends."""
        offers = (self.reserve(each) for each in self.valid if _key(each) not in self.taken)
        for found in itertools.chain([self.allocate()], offers):
            if isinstance(found, dict) and any(_key(found)):
                return found
            if isinstance(found, dict):
                for rule in (rules.UNIQUE, rules.RELEASE, rules.FORGETS, rules.EXHAUSTION):
                    self.report.explain(rule, "the driver's segments have no id to run out of")
                self.release(found)
        raise _Ended

    def release(self, segment: Segment) -> None:
        stored = {"id": str(uuid.uuid4()), "network_id": str(uuid.uuid4()), **segment}
        self.call(rules.RELEASE, _RELEASE, stored)
        self.taken.pop(_key(segment), None)

    def release_all(self) -> None:
        with self.server.core.transaction():
            for segment in list(self.taken.values()):
                self.release(segment)

    def expect_free(self, rule: Rule, where: str, segment: Segment, after: str) -> None:
        if self.accepts(segment):
            found = self.reserve(segment)
            self.report.check(rule, found == segment, where, f"left {segment} in use after {after}")

    def expect_taken(self, rule: Rule, segment: Segment) -> None:
        if self.accepts(segment) and not self.report.is_closed(rules.UNIQUE):
            self.reserve(segment, rule)
            self.report.check(rule, True)

    def _note(self, rule: Rule, name: str, wanted: Segment, found: Any) -> Segment:
        check = self.report.check
        if not check(rules.WHOLE, isinstance(found, dict), name, f"returned {found!r}"):
            raise _Ended
        segment = {key: found.get(key) for key in SEGMENT_KEYS}
        asked = {key: value for key, value in wanted.items() if value is not None}
        asked["network_type"] = self.type
        what = f"returned {segment} for {asked}"
        is_fair = segment | asked == segment and isinstance(segment[_ID], int | None)
        if not check(rules.WHOLE, is_fair and not self.is_partial(segment), name, what):
            raise _Ended
        if any(key := _key(segment)):
            if not check(rule, key not in self.taken, name, f"returned {segment}, which is taken"):
                raise _Ended
            self.taken[key] = segment
        return segment


def _key(segment: Segment) -> tuple[Any, Any]:
    return segment.get(_PHYSICAL), segment.get(_ID)


def _is_like(segment: Segment, allocated: Segment | None) -> bool:
    """False if it has a key that the type does not use, and so may pass over."""
    return not allocated or all(allocated[k] is not None or segment[k] is None for k in allocated)


def _validation(pool: _Pool) -> None:
    report, physicals = pool.report, [None, "physnet1", "unknown-physnet"]
    allocated = None
    with contextlib.suppress(_Ended):
        if allocated := pool.allocate():
            physicals.insert(0, allocated[_PHYSICAL])
            pool.release(allocated)
    good = [pool.segment() | dict(each) for each in pool.contract.segments]
    bad = [pool.segment() | dict(each) for each in pool.contract.bad_segments]
    bad += [pool.segment(physical, -1) for physical in physicals]
    numbers = (None, 100, 1, 4095, 2**24, 2**32, 2**63 - 1)
    guesses = [pool.segment(p, number) for p in dict.fromkeys(physicals) for number in numbers]
    for segment in [*good, *guesses, *bad]:
        given = dict(segment)
        with contextlib.suppress(_Ended), pool.rolled_back():
            with writes(pool.server.database) as written:
                refusal = pool.call(rules.VALIDATES, _VALIDATE, given, may_raise=InvalidInput)
            report.check(rules.VALIDATES, not written(), _VALIDATE, "wrote to the database")
            report.check(rules.VALIDATES, given == segment, _VALIDATE, "changed the segment")
            what = f"refused {segment}: {refusal}"
            report.check(rules.VALIDATES, not refusal or segment not in good, _VALIDATE, what)
            if not refusal and segment in bad:
                found = pool.call(rules.VALIDATES, _RESERVE, given, None, may_raise=Exception)
                is_refused = isinstance(found, InvalidInput)
                report.check(rules.VALIDATES, is_refused, _VALIDATE, f"accepted {segment}")
            elif not refusal and (segment in good or _is_like(segment, allocated)):
                pool.valid.append(segment)
    largest = pool.bench.core.conf.global_physnet_mtu
    for physical in {segment[_PHYSICAL] for segment in pool.valid} or {None}:
        mtu = pool.call(rules.MTU, "get_mtu", physical)
        is_valid = mtu is None or (type(mtu) is int and 0 <= mtu <= largest)
        report.check(rules.MTU, is_valid, "get_mtu", f"returned {mtu!r}, with a limit of {largest}")


def _reservations(pool: _Pool) -> None:
    for wanted in pool.valid:
        if isinstance(found := pool.reserve(wanted), dict):
            if any(_key(found)):
                pool.expect_taken(rules.UNIQUE, found)
            pool.release(found)
    segment = pool.take()
    pool.expect_taken(rules.UNIQUE, segment)
    with contextlib.suppress(_Ended):
        pool.take()
    pool.release(segment)
    pool.release(segment)
    for other in list(pool.taken.values()):
        pool.report.scene = "a segment that stays taken while another is released"
        pool.expect_taken(rules.RELEASE, other)
    pool.report.scene = ""
    pool.expect_free(rules.RELEASE, _RELEASE, segment, "its release")
    # An id that was asked for by name must leave the pool too.
    pool.allocate()


def _rollbacks(pool: _Pool) -> None:
    pool.report.scene = "a transaction that is rolled back"
    with pool.rolled_back():
        segment = pool.take()
    pool.expect_free(rules.FORGETS, _ALLOCATE, segment, "a rollback")
    if _key(segment) in pool.taken:
        with pool.rolled_back():
            pool.release(segment)
        pool.expect_taken(rules.FORGETS, segment)
        pool.release(segment)
        if not pool.report.is_closed(rules.RELEASE):
            with pool.rolled_back():
                pool.reserve(segment)
            pool.expect_free(rules.FORGETS, _RESERVE, segment, "a rollback")


def _servers(pool: _Pool) -> None:
    pool.report.scene = "two servers on one database, of which one has just started"
    with contextlib.suppress(_Ended):
        pool.take()
    first, second = pool.server, pool.bench.second_server()
    name = second.drivers.types.drivers[pool.bench.name].get_type()
    if name != pool.type or pool.bench.subject.get_type() != name:
        pool.report.fault(rules.WHOLE, "get_type", f"returned {pool.type!r}, and later {name!r}")
    try:
        for pool.server in (second, first, second, first):
            for segment in list(pool.taken.values()):
                pool.expect_taken(rules.UNIQUE, segment)
            pool.allocate()
    finally:
        pool.server = first


def _filling(pool: _Pool) -> None:
    report = pool.report
    report.scene = "the whole pool"
    with pool.rolled_back():
        undone = pool.allocate()
    if not undone or not any(_key(undone)):
        report.explain(rules.EXHAUSTION, "the driver allocates no ids with this `config`")
        return
    deadline = time.monotonic() + _MAX_FILL_SECONDS
    with pool.server.core.transaction():
        while (is_open := pool.allocate()) and len(pool.taken) < _MAX_POOL:
            if time.monotonic() > deadline:
                break
    if is_open:
        reason = f"the pool has over {len(pool.taken)} segments; make it smaller in `config`"
        report.explain(rules.EXHAUSTION, reason)
        # Nothing later needs them back, and releasing takes as long again.
        pool.taken.clear()
        return
    report.check(rules.EXHAUSTION, True)
    what = f"never returned {undone} again after a rollback"
    report.check(rules.FORGETS, _key(undone) in pool.taken, _ALLOCATE, what)
    if pool.accepts(partial := undone | {_ID: None}) and pool.is_partial(partial):
        found = pool.call(rules.EXHAUSTION, _RESERVE, partial, None, may_raise=NoNetworkAvailable)
        is_refused = isinstance(found, NoNetworkAvailable) or (
            found and _key(found) not in pool.taken
        )
        report.check(rules.EXHAUSTION, is_refused, _RESERVE, f"returned {found} from a full pool")
    for segment in list(pool.taken.values())[-1:]:
        pool.release(segment)
        pool.release(segment)
        what = f"did not return {segment} to the pool"
        report.check(rules.RELEASE, pool.allocate() == segment, _RELEASE, what)
        pool.allocate(rules.RELEASE)


def _networks(pool: _Pool) -> None:
    bench = pool.bench
    pool.report.scene = "a network made through the API"
    for segment in pool.valid[:1]:
        body = {f"provider:{key}": value for key, value in segment.items()}
        reply = bench.request("POST", "networks", {"network": body})
        if reply.status == 201:
            reply = bench.request("DELETE", f"networks/{reply.body['network']['id']}")
        if reply.status == 500:
            pool.report.fault(rules.WHOLE, "The request", f"failed: {reply.message}")
