"""Stands between the server and a mechanism driver: checks each call, and injects faults."""

import contextlib
import copy
import operator
import re
import threading
from collections import Counter
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, Literal

from oslo_db.exception import RetryRequest

from ml2core.api import ApiError, BadChange, PermanentFailure, Segment

from .. import difference, rules
from ..bench import Bench
from ..guards import Forbidden, Stuck, no_io
from ..report import Rule, raised
from .binding import Offer
from .blocks import Blocks

Hook = Callable[[Any], Any]
Trouble = Literal["outage", "crash before", "crash after"] | None

#: The operation, the kind of resource and the phase.
HOOK = re.compile(r"(create|update|delete|refresh)_(\w+)_(precommit|postcommit)")
_OTHER_METHODS = (
    *("bind_port", "check_vlan_transparency", "order_key", "wants_postcommit"),
    "finish_resync_postcommit",
)
_MEMBERS = (
    *("current", "original", "network_segments", "network.current", "network.network_segments"),
    *("binding_levels", "original_binding_levels", "segments_to_bind"),
)
_MAX_CALLS = 60


class Crash(BaseException):
    """The server dies here: no handler of its own catches this."""


class Spy:
    def __init__(self, bench: Bench, read_backend: Callable[[], object] | None) -> None:
        self._bench, self._report = bench, bench.report
        self._read_backend = read_backend
        #: The rule that a raising postcommit hook breaks.
        self.rule = rules.BEARS_ALL
        #: Kinds of resource whose creates and updates the driver does not get.
        self.withheld: tuple[str, ...] = ()
        self.rolls_back = False
        self.drops_bindings = False
        self.trouble: Trouble = None
        #: Postcommit hooks are called once, and the server gets their errors.
        self.is_passive = False
        #: Whether the author's `outage` is in force.
        self.is_down = False
        #: The last hook whose error the server got, and that error.
        self.last_error = "", ""
        #: Entered around each postcommit hook while the spy is passive.
        self.around: Callable[[], AbstractContextManager[object]] = contextlib.nullcontext
        #: The postcommit hooks that have been called since the backend was last found correct.
        self.suspects: set[str] = set()
        #: What the driver's `bind_port` has done so far.
        self.offers: list[Offer] = []
        self.agent_types: set[str] = set()
        #: The dynamic segments that it has allocated, by id.
        self.allocated: dict[str, Segment] = {}
        self.blocks = Blocks(bench, self._caller, self._backend)
        self._thread = threading.current_thread()
        self._stack: list[str] = []
        self._calls: Counter[str] = Counter()
        self._rolled_back: set[tuple[object, ...]] = set()

    def attach(self) -> None:
        hooks = [name for name in dir(self._bench.subject) if HOOK.fullmatch(name)]
        self._bench.intercept([*hooks, *_OTHER_METHODS], self._watch)
        self._bench.intercept(["postcommit_batch"], self._batch)
        self.blocks.attach()

    def _batch(self, name: str, hook: Hook, calls: Any) -> None:
        """Faults are played on single calls, so a batch stays one only while the spy is passive."""
        if self.is_passive:
            self._pass_on(name, hook, calls)
            return
        raise BadChange

    def next_step(self) -> None:
        self._calls.clear()
        self._rolled_back.clear()

    def _watch(self, name: str, hook: Hook, context: Any) -> Any:
        is_postcommit = name.endswith("postcommit") and name != "wants_postcommit"
        handle = self._postcommit if is_postcommit else self._in_transaction
        handle = self._bind if name == "bind_port" else handle
        if threading.current_thread() is not self._thread:
            return handle(name, hook, context)
        self._calls[context.current["id"]] += 1
        if self._calls[context.current["id"]] > _MAX_CALLS:
            self._report.fault(rules.RETURNS, name, "is called again and again for one request")
            raise Stuck
        self._stack.append(name)
        try:
            return handle(name, hook, context)
        finally:
            self._stack.pop()

    @property
    def _is_outermost(self) -> bool:
        """Whether the kit's own request has led straight to this call."""
        return threading.current_thread() is self._thread and len(self._stack) == 1

    def _call(self, name: str, hook: Hook, context: Any) -> Any:
        pristine = _fresh(context)
        try:
            return hook(context)
        finally:
            used = [m for m in _MEMBERS if m.partition(".")[0] in vars(context)]
            changed = [m for m in used if _member(context, m) != _member(pristine, m)]
            self._report.check(
                rules.UNCHANGED, not changed, name, f"changed context.{', context.'.join(changed)}"
            )

    def _blame(self, rule: Rule, name: str, error: BaseException) -> None:
        # A hook that fails anyway says nothing about the rule at hand.
        if not self._report.has_fault(rules.BEARS_ALL, name):
            self._report.fault(rule, name, raised(error))

    def _backend(self) -> object:
        """None unless it can be read, and nothing but the hook changes it."""
        if self._read_backend is None or self.is_passive or self._bench.has_background:
            return None
        return self._read_backend()

    def _check_backend(self, rule: Rule, before: object, name: str, otherwise: str) -> None:
        if before is not None and (after := self._backend()) not in (None, before):
            self._report.fault(rule, name, f"{otherwise}:{difference.describe(after, before)}")

    def _in_transaction(self, name: str, hook: Hook, context: Any) -> Any:
        rolls_back = self.rolls_back and self._is_outermost and name.endswith("precommit")
        key = name, context.current.get("revision_number")
        is_rerun = rolls_back and key in self._rolled_back
        rule = rules.ROLLBACK if is_rerun else rules.BEARS_ALL
        before = self._backend() if rolls_back else None
        try:
            answer = self._call(name, lambda own: self._guarded(name, hook, own), context)
        except Forbidden:
            raise RuntimeError(f"the contract kit stopped {name}") from None
        except (Exception, SystemExit) as error:
            if is_rerun or not (isinstance(error, ApiError) and error.status < 500):
                self._blame(rule, name, error)
            raise
        self._report.check(rule, True)
        if name == "check_vlan_transparency":
            is_valid = answer is None or isinstance(answer, bool)
            self._report.check(rules.ANSWERS, is_valid, name, f"returned {answer!r}")
        if rolls_back and not is_rerun:
            self._check_backend(rules.ROLLBACK, before, name, "changed the backend")
            self._rolled_back.add(key)
            raise RetryRequest(RuntimeError("the contract kit simulates a deadlock"))
        return answer

    def _guarded(self, name: str, hook: Hook, context: Any) -> Any:
        with no_io(self._report, name):
            return hook(context)

    def _postcommit(self, name: str, hook: Hook, context: Any) -> None:
        operation, _, kind = name.removesuffix("_postcommit").partition("_")
        self.suspects.add(name)
        if self.is_passive:
            self._pass_on(name, hook, context)
            return
        is_withheld = kind in self.withheld
        if is_withheld and operation != "delete":
            return
        trouble = self.trouble if self._is_outermost else None
        if trouble == "outage":
            raise ConnectionError("the contract kit simulates an outage")
        if trouble != "crash before":
            again = _fresh(context)
            if self._deliver(rules.UNSEEN if is_withheld else self.rule, name, hook, context):
                self._repeat(name, hook, again)
        if trouble:
            raise Crash

    def _pass_on(self, name: str, hook: Hook, context: Any) -> None:
        self.blocks.at_completion.clear()
        try:
            with self.around():
                hook(context)
        except (Exception, SystemExit) as error:
            self.last_error = name, raised(error)
            if self.is_down and isinstance(error, PermanentFailure):
                self._report.fault(rules.OUTAGES, name, f"parked its call: it {raised(error)}")
            if self.is_down and self.blocks.at_completion:
                what = "called provisioning_complete although the backend was down"
                self._report.fault(rules.BLOCKS, name, what)
            raise

    def _repeat(self, name: str, hook: Hook, context: Any) -> None:
        before = self._backend()
        if self._deliver(rules.REPEAT, name, hook, context):
            self._check_backend(rules.REPEAT, before, name, "changed the backend again")

    def _deliver(self, rule: Rule, name: str, hook: Hook, context: Any) -> bool:
        """An error stops here, so that the server neither undoes the create nor retries."""
        self.blocks.at_completion.clear()
        try:
            self._call(name, hook, context)
        except (Exception, SystemExit) as error:
            self._blame(rule, name, error)
            return False
        for before in self.blocks.at_completion[-1:]:
            what = "called provisioning_complete, and only then changed the backend"
            self._check_backend(rules.BLOCKS, before, name, what)
        return self._report.check(rule, True)

    def _caller(self) -> str:
        is_ours = threading.current_thread() is self._thread and self._stack
        return self._stack[-1] if is_ours else ""

    def _bind(self, name: str, hook: Hook, context: Any) -> None:
        """It is asked twice, as after a lost race, and the first result is dropped."""
        dropped = _fresh(context)
        for each in [dropped] if self.drops_bindings else [dropped, context]:
            offer = Offer(self._report, each)
            try:
                self._call(name, hook, each)
            except (Exception, SystemExit) as error:
                # A driver may need its backend to choose.
                offer.check_rules(None if self.is_down else error)
            else:
                offer.check_rules(None)
            self.agent_types |= offer.agent_types
            self.allocated |= offer.allocated
            self.offers.append(offer)


def _fresh(context: Any) -> Any:
    """The context as the server made it. It copies each member from the change on first use."""
    fresh = copy.copy(context)
    for name in (*_MEMBERS, "network"):
        vars(fresh).pop(name, None)
    return fresh


def _member(context: Any, path: str) -> object:
    try:
        return operator.attrgetter(path)(context)
    except AttributeError:
        return None
