"""The examination of an extension driver, through the API."""

import copy
import itertools
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from ml2core.api import (
    ApiError,
    Attribute,
    Conflict,
    ExtensionDriver,
    MechanismDriver,
    ResourceContext,
    ResourceDict,
)

from ..cloud import Reply
from . import rules, values
from .bench import Bench
from .guards import Forbidden, no_io, writes
from .report import Report, Rule, raised
from .settings import ExtensionSettings

_KINDS = ("network", "subnet", "port")
_HOOKS = [name for name in vars(ExtensionDriver) if name.startswith(("process_", "extend_"))]
_MISSING = "(missing)"
_MAX_GUESSES = 60
_MAX_PAIRS = 30
#: An attribute, a value that it takes, and a resource that has been given the value.
_Sample = tuple[Attribute, Any, ResourceDict]


class _Veto(MechanismDriver):
    """Fails a request after the extension driver has processed it."""

    is_on = False

    def _refuse(self, context: ResourceContext) -> None:
        if self.is_on:
            raise Conflict("The contract kit refuses this request.")

    update_network_precommit = update_subnet_precommit = update_port_precommit = _refuse


def examine(contract: ExtensionSettings, report: Report, directory: Path) -> None:
    veto = _Veto()
    with Bench(contract, report, directory, last={"kit_veto": veto}) as bench:
        bench.start_workers()
        _Examination(contract, bench, veto).run()


class _Examination:
    def __init__(self, contract: ExtensionSettings, bench: Bench, veto: _Veto) -> None:
        self._contract, self._bench, self._report, self._veto = contract, bench, bench.report, veto
        self._attributes = {kind: bench.subject.attributes.get(kind, ()) for kind in _KINDS}
        #: The rule that a raising hook breaks.
        self._rule = rules.BEARS_ALL
        self._is_absent = False
        self._cidrs = (f"10.{n // 256}.{n % 256}.0/24" for n in itertools.count())
        self._network: ResourceDict = {}
        #: What resources must still show at the end: kind, resource and attribute.
        self._kept: list[tuple[str, ResourceDict, str]] = []
        #: What the driver has made of the values that it took.
        self._rewritten: list[tuple[str, str, str, Any]] = []
        bench.intercept(_HOOKS, self._watch)

    def run(self) -> None:
        bench, report = self._bench, self._report
        for kind in _KINDS:
            report.scene = f"a {kind} that does not use the extension"
            if not (plain := self._create(kind, {})):
                report.explain(rules.ROUND_TRIP, f"the driver refused a {kind}: {bench.refusal}")
                continue
            self._network = self._network or plain
            self._put(kind, plain, {"name": "Renamed by the kit"})
            older = self._older(kind, plain)
            samples: list[_Sample] = []
            for attribute in self._attributes[kind]:
                report.scene = f"the {kind}'s {attribute.name}"
                samples += self._try_attribute(kind, attribute, plain, older)
            self._try_pairs(kind, samples)
        report.scene = "several resources, each with a value of its own"
        self._check_kept()
        bench.restart()
        bench.intercept(_HOOKS, self._watch)
        report.scene = "a restart of the server"
        self._check_kept()
        report.scene = "the delete of resources that use the extension"
        for kind in reversed(_KINDS):
            for resource in self._list(kind):
                reply = bench.request("DELETE", f"{kind}s/{resource['id']}")
                if reply.error == (409, "Conflict") or reply.status == 500:
                    what = f"failed; does a foreign key lack ON DELETE CASCADE? {reply.message}"
                    report.fault(rules.BEARS_ALL, f"Deleting a {kind}", what)

    def _watch(self, name: str, hook: Callable[..., None], *args: Any) -> None:
        if self._is_absent:
            return
        try:
            if name.startswith("extend"):
                self._extend(name, hook, *args)
            else:
                with no_io(self._report, name):
                    hook(*args)
        except Forbidden:
            raise RuntimeError(f"the contract kit stopped {name}") from None
        except Exception as error:
            is_refusal = name.startswith("process") and isinstance(error, ApiError)
            if not (is_refusal or self._report.has_fault(rules.BEARS_ALL, name)):
                self._report.fault(self._rule, name, raised(error))
            raise
        self._report.check(rules.BEARS_ALL, True)

    def _extend(self, name: str, hook: Callable[..., None], *args: Any) -> None:
        kind, results = args[1:] if name == "extend_page" else (name.split("_")[1], [args[2]])
        own = {attribute.name for attribute in self._attributes.get(kind, ())}
        before = copy.deepcopy(results)
        with writes(self._bench.server.database) as written, no_io(self._report, name):
            hook(*args)
        self._report.check(rules.ONLY_READS, not written(), name, "wrote to the database")
        for old, new in zip(before, results, strict=False):
            touched = [key for key in old.keys() - own if new.get(key, _MISSING) != old[key]]
            what = f"changed {', '.join(sorted(touched))}, which it does not declare"
            self._report.check(rules.ONLY_READS, not touched, name, what)

    def _candidates(self, attribute: Attribute) -> list[Any]:
        return list(self._contract.values.get(attribute.name) or values.guesses(attribute))

    def _post(self, kind: str, body: Mapping[str, Any]) -> Reply:
        own = [attribute for attribute in self._attributes[kind] if attribute.required]
        usual = {each.name: value for each in own for value in self._candidates(each)[:1]}
        if kind != "network":
            usual["network_id"] = self._network.get("id")
        if kind == "subnet":
            usual |= {"cidr": next(self._cidrs), "ip_version": 4}
        return self._bench.request("POST", f"{kind}s", {kind: {**usual, **body}})

    def _create(self, kind: str, body: Mapping[str, Any]) -> ResourceDict | None:
        reply = self._post(kind, body)
        if reply.status >= 400:
            self._bench.refusal = reply.message
        return None if reply.status >= 400 else dict(reply.body[kind])

    def _put(self, kind: str, resource: ResourceDict, body: Mapping[str, Any]) -> Reply:
        return self._bench.request("PUT", f"{kind}s/{resource['id']}", {kind: body})

    def _show(self, kind: str, resource: ResourceDict) -> ResourceDict:
        return self._bench.attempt(self._bench.show, kind, resource) or {}

    def _list(self, kind: str) -> list[ResourceDict]:
        reply = self._bench.request("GET", f"{kind}s")
        return [] if reply.status >= 400 else list(reply.body[f"{kind}s"])

    def _older(self, kind: str, plain: ResourceDict) -> ResourceDict | None:
        self._report.scene = f"a {kind} that is older than the driver"
        self._is_absent = True
        first, second = self._create(kind, {}), self._create(kind, {})
        self._is_absent, self._rule = False, rules.OLDER
        if shown := first and self._show(kind, first):
            own = [each for each in self._attributes[kind] if not each.required]
            lacking = [each.name for each in own if each.name in plain.keys() - shown.keys()]
            what = f"gives no {', '.join(lacking)}"
            self._report.check(rules.OLDER, not lacking, f"extend_{kind}_dict", what)
            self._put(kind, shown, {"name": "Renamed by the kit"})
        self._rule = rules.BEARS_ALL
        if second and not self._report.is_closed(rules.OLDER):
            return self._show(kind, second)
        # They would break every list from now on.
        self._is_absent = True
        for resource in filter(None, (first, second)):
            self._bench.attempt(self._bench.delete, kind, resource)
        self._is_absent = False
        return None

    def _try_attribute(
        self, kind: str, attribute: Attribute, plain: ResourceDict, older: ResourceDict | None
    ) -> list[_Sample]:
        name = attribute.name
        if attribute.parse is None:
            return []
        accepted = list(itertools.islice(self._accepted(kind, attribute, plain), 2))
        for value, resource in accepted:
            self._put(kind, resource, {"name": "Renamed by the kit"})
            self._expect(kind, resource, name, f"process_update_{kind}", "an update without it")
            if attribute.allow_put:
                others = [other for other, _ in accepted if other != value]
                default = [plain[name]] if name in plain else []
                for other in (*others, *values.EMPTY, *default):
                    if values.parsed(attribute, other):
                        self._set(kind, resource, attribute, other)
                        self._set(kind, resource, attribute, value)
        for value, resource in accepted[:1]:
            self._refusals(kind, attribute, resource)
            if attribute.allow_put:
                self._veto_update(kind, name, plain, value)
            if older and attribute.allow_put and not self._report.is_closed(rules.ROUND_TRIP):
                self._report.scene, self._rule = f"a {kind} older than the driver", rules.OLDER
                self._set(kind, older, attribute, value, rules.OLDER)
                self._rule = rules.BEARS_ALL
        self._kept += [(kind, each, name) for _, each in accepted]
        if accepted:
            self._kept.append((kind, plain, name))
        return [(attribute, value, resource) for value, resource in accepted[:1]]

    def _try_pairs(self, kind: str, samples: list[_Sample]) -> None:
        self._report.scene = f"a {kind} that uses two attributes"
        pairs = itertools.islice(itertools.permutations(samples, 2), _MAX_PAIRS)
        for (kept, _, resource), (other, value, _) in pairs:
            if other.allow_put:
                self._put(kind, resource, {other.name: value})
                after = f"an update of {other.name} alone"
                self._expect(kind, resource, kept.name, f"process_update_{kind}", after)

    def _accepted(
        self, kind: str, attribute: Attribute, plain: ResourceDict
    ) -> Iterator[tuple[Any, ResourceDict]]:
        """Distinct values other than the default, each with a resource that was given it."""
        name, candidates = attribute.name, self._candidates(attribute)
        seen = [plain.get(name, _MISSING)]
        for value in itertools.islice(candidates, _MAX_GUESSES):
            stored = values.parsed(attribute, value)
            if stored and stored[0] in seen:
                continue
            seen += stored
            resource = self._create(kind, {name: value} if attribute.allow_post else {})
            if resource and attribute.allow_post:
                self._judge(kind, "create", attribute, value, seen[0], resource, rules.ROUND_TRIP)
            if resource and (attribute.allow_post or self._set(kind, resource, attribute, value)):
                yield value, resource
            elif name in self._contract.values:
                what = f"refused {name} = {value!r}: {self._bench.refusal}"
                self._report.fault(rules.ROUND_TRIP, "The driver", what)
            else:
                # The complaint may name better values, which are tried next.
                named = [w for w in values.words(self._bench.refusal) if w not in candidates]
                at = candidates.index(value) + 1
                candidates[at:at] = [w for w in reversed(named) if values.parsed(attribute, w)]

    def _set(
        self,
        kind: str,
        resource: ResourceDict,
        attribute: Attribute,
        value: Any,
        rule: Rule = rules.ROUND_TRIP,
    ) -> bool:
        """Update the resource, and the kit's copy of it."""
        reply = self._put(kind, resource, {attribute.name: value})
        if reply.status >= 400:
            self._bench.refusal = reply.message
            return False
        before = resource.get(attribute.name, _MISSING)
        resource.clear()
        resource.update(reply.body[kind])
        self._judge(kind, "update", attribute, value, before, resource, rule)
        return True

    def _judge(
        self,
        kind: str,
        operation: str,
        attribute: Attribute,
        value: Any,
        before: Any,
        reply: ResourceDict,
        rule: Rule,
    ) -> None:
        """A driver may rewrite a value, but not pass over it."""
        name, hook = attribute.name, f"process_{operation}_{kind}"
        shown = reply.get(name, _MISSING)
        is_taken = shown in values.parsed(attribute, value) or shown != before
        is_taken |= (kind, name, repr(value), shown) in self._rewritten
        is_taken &= shown != _MISSING or not value
        what = f"answered {name} = {shown!r} when given {value!r}"
        if self._report.check(rule, is_taken, hook, what):
            self._rewritten.append((kind, name, repr(value), shown))
            self._expect(kind, reply, name, f"{hook} or extend_{kind}_dict", f"the {operation}")

    def _expect(self, kind: str, resource: ResourceDict, name: str, where: str, after: str) -> None:
        wanted = resource.get(name, _MISSING)
        listed = {each["id"]: each for each in self._list(kind)}.get(resource["id"])
        for how, found in (("show", self._show(kind, resource)), ("list", listed)):
            if found:
                shown = found.get(name, _MISSING)
                what = f"lost {name} = {wanted!r}: after {after}, {how} gives {shown!r}"
                self._report.check(rules.ROUND_TRIP, shown == wanted, where, what)

    def _check_kept(self) -> None:
        for kind, resource, name in self._kept:
            self._expect(kind, resource, name, f"extend_{kind}_dict", "other work")

    def _refusals(self, kind: str, attribute: Attribute, resource: ResourceDict) -> None:
        name, self._rule = attribute.name, rules.REFUSES
        bad = list(self._contract.bad_values.get(name, ()))
        for value in (*bad, *values.ODD):
            replies = {"update": self._put(kind, resource, {name: value})}
            replies["create"] = self._post(kind, {name: value})
            for operation, reply in replies.items():
                is_fair = reply.status < 500 and (reply.status >= 400 or value not in bad)
                what = f"answered {name} = {value!r:.60} with {reply.status}"
                self._report.check(rules.REFUSES, is_fair, f"process_{operation}_{kind}", what)
            if replies["update"].status < 400:
                resource.update(replies["update"].body[kind])
            else:
                self._expect_unchanged(kind, name, resource, "a request that failed")
        self._rule = rules.BEARS_ALL

    def _veto_update(self, kind: str, name: str, resource: ResourceDict, value: Any) -> None:
        self._veto.is_on = True
        if self._put(kind, resource, {name: value}).status >= 400:
            self._expect_unchanged(kind, name, resource, "a request that another driver refused")
        self._veto.is_on = False

    def _expect_unchanged(self, kind: str, name: str, resource: ResourceDict, after: str) -> None:
        if shown := self._show(kind, resource):
            what = f"kept {name} = {shown.get(name)!r:.60} from {after}"
            is_same = shown.get(name) == resource.get(name)
            self._report.check(rules.REFUSES, is_same, f"process_update_{kind}", what)
            resource.update(shown)
