"""Call the mechanism drivers' hooks."""

import logging
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from oslo_config import cfg

from ml2core import config
from ml2core.api import (
    BadChange,
    Change,
    ConfigError,
    Core,
    InvalidInput,
    MechanismDriver,
    MechanismDriverError,
    Recipient,
    RequestContext,
    ServiceUnavailable,
)
from ml2core.journal.journal import Journal

from .loading import DriverManager, Sources, calling, first_name, implements

LOG = logging.getLogger(__name__)

#: Makes one driver's own context for a change, on behalf of a request.
ContextFactory = Callable[[Change, RequestContext], Any]
#: Queues the replay that the driver of this name has asked for.
Resync = Callable[[RequestContext, str], None]
_BATCH_SIZE = 100
#: The names of hooks, by operation and kind of resource.
_Hooks = dict[tuple[str, str], str]


def _possible_hooks(object_types: Mapping[str, str], phase: str) -> _Hooks:
    names = {
        (operation, kind): f"{operation}_{object_type}_{phase}"
        for kind, object_type in object_types.items()
        for operation in ("create", "update", "delete")
    }
    if phase == "postcommit":
        names["refresh", "network"] = "refresh_network_postcommit"
        names["finish", "resync"] = "finish_resync_postcommit"
    return names


def _implemented(driver: MechanismDriver, possible: _Hooks) -> _Hooks:
    return {event: name for event, name in possible.items() if implements(driver, name)}


class MechanismManager(DriverManager[MechanismDriver]):
    group = "ml2core.mechanism_drivers"
    option = "mechanism_drivers"
    noun = "mechanism driver"
    base = MechanismDriver

    def __init__(self, conf: cfg.ConfigOpts, sources: Sources) -> None:
        super().__init__(conf, sources)
        self._deferred = {first_name(name, self.drivers) for name in conf.journal.deferred_drivers}
        if unknown := sorted(self._deferred - self.drivers.keys()):
            raise ConfigError(
                f"{config.location(conf, 'journal', 'deferred_drivers')}: {unknown[0]!r} is not "
                f"in [ml2] mechanism_drivers, which has: {', '.join(self.drivers) or 'none'}."
            )
        self._observers: Sequence[Callable[[str, str, float, bool], None]] = ()
        self._object_types: Mapping[str, str] = {}
        self._postcommit = [
            _Postcommit(name, driver, name in self._deferred)
            for name, driver in self.drivers.items()
        ]
        self._find_hooks()

    def initialize(self, core: Core, only: Mapping[str, MechanismDriver] | None = None) -> None:
        super().initialize(core, only)
        # A driver may have chosen its hooks by its configuration.
        self._find_hooks()

    def _find_hooks(self) -> None:
        #: The drivers that bind ports, by name and in order.
        self.binders = {n: d for n, d in self.drivers.items() if implements(d, "bind_port")}
        self.refreshers = [
            n for n, d in self.drivers.items() if implements(d, "refresh_network_postcommit")
        ]
        possible = _possible_hooks(self._object_types, "precommit")
        self._precommit = {name: _implemented(d, possible) for name, d in self.drivers.items()}
        for recipient in self._postcommit:
            recipient.find_hooks(_possible_hooks(self._object_types, "postcommit"))

    def connect(self, journal: Journal, make_context: ContextFactory, resync: Resync) -> None:
        """Have the journal deliver the postcommit hooks, now that it knows all the kinds."""
        self._observers, self._object_types = journal.observers, journal.object_types
        self._find_hooks()
        for recipient in self._postcommit:
            recipient.make_context, recipient.object_types = make_context, journal.object_types
            recipient.resync = resync
            journal.add_recipient(recipient)

    def has_precommit(self, operation: str, kind: str) -> bool:
        return any((operation, kind) in hooks for hooks in self._precommit.values())

    def precommit(
        self, context: RequestContext, change: Change, make_context: ContextFactory
    ) -> None:
        if change.derived:
            return
        if (change.operation, change.kind) == ("create", "network"):
            self._check_vlan_transparency(context, change, make_context)
        for name, hooks in self._precommit.items():
            if hook := hooks.get((change.operation, change.kind)):
                started, failed = time.monotonic(), True
                try:
                    with calling(MechanismDriverError, name, hook, context):
                        getattr(self.drivers[name], hook)(make_context(change, context))
                    failed = False
                finally:
                    for observe in self._observers:
                        observe(name, hook, time.monotonic() - started, failed)

    def _check_vlan_transparency(
        self, context: RequestContext, change: Change, make_context: ContextFactory
    ) -> None:
        if not change.current["vlan_transparent"]:
            return
        answers = {}
        for name, driver in self.drivers.items():
            with calling(MechanismDriverError, name, "check_vlan_transparency", context):
                answers[name] = driver.check_vlan_transparency(make_context(change, context))
        refusing = [name for name, answer in answers.items() if answer is False]
        if refusing or not any(answers.values()):
            who = f"driver {refusing[0]} does not support" if refusing else "no driver supports"
            raise InvalidInput(
                f"vlan_transparent cannot be true, since {who} it.",
                error_type="VlanTransparencyDriverError",
            )


class _Postcommit(Recipient):
    make_context: ContextFactory
    object_types: Mapping[str, str]
    resync: Resync

    def __init__(self, name: str, driver: MechanismDriver, deferred_by_option: bool) -> None:
        self.name = name
        self._driver = driver
        self._deferred_by_option = deferred_by_option

    def find_hooks(self, possible: _Hooks) -> None:
        driver = self._driver
        self._hooks = _implemented(driver, possible)
        self.needs_replay = driver.needs_replay
        self.ordered_kinds = {kind for _, kind in self._hooks}
        # A driver that never has pending calls should not make every delete take a hold.
        self.deferred = self._deferred_by_option or driver.deferred or not self._hooks
        self._is_choosy = type(driver).wants_postcommit is not MechanismDriver.wants_postcommit
        self._has_keys = implements(driver, "order_key")
        takes_batches = self.deferred and implements(driver, "postcommit_batch")
        self.batch_size = _BATCH_SIZE if takes_batches else 1

    def wants(self, change: Change) -> bool:
        if change.kind == "resync":
            # The next request waits for the end of this one, though the driver has no hook for it.
            return change.current["requested"] or ("finish", "resync") in self._hooks
        is_moving = change.inactive_bindings != change.original_inactive_bindings
        if change.derived and not (is_moving and self._driver.follows_inactive_bindings):
            return False
        if (change.operation, change.kind) not in self._hooks:
            return False
        return not self._is_choosy or bool(self._ask("wants_postcommit", change))

    def follows(self, kind: str) -> bool:
        return ("update", kind) in self._hooks

    def order_key(self, change: Change) -> str | None:
        if not self._has_keys or change.kind == "resync":
            return None
        key = self._ask("order_key", change)
        return str(key) if key else None

    def deliver(self, changes: Sequence[Change]) -> None:
        if len(changes) > 1:
            self._deliver_batch(changes)
        elif changes[0].operation == "request":
            self.resync(changes[0].context, self.name)
        else:
            hook, context = self._call_for(changes[0])
            getattr(self._driver, hook)(context)

    def _deliver_batch(self, changes: Sequence[Change]) -> None:
        if any(change.kind == "resync" for change in changes):
            raise BadChange
        try:
            self._driver.postcommit_batch([self._call_for(change) for change in changes])
        except ServiceUnavailable:
            raise
        except Exception as error:
            LOG.info(
                "driver %s failed in a batch, so it gets the calls one at a time: %r",
                self.name,
                error,
            )
            raise BadChange from error

    def _call_for(self, change: Change) -> tuple[str, Any]:
        # Not by `_hooks`: the kind may have been turned off since the call was recorded.
        object_type = self.object_types.get(change.kind, change.kind)
        hook = f"{change.operation}_{object_type}_postcommit"
        return hook, self.make_context(change, change.context)

    def _ask(self, method: str, change: Change) -> object:
        context = change.context
        with calling(MechanismDriverError, self.name, method, context):
            return getattr(self._driver, method)(self.make_context(change, context))
