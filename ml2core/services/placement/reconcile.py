"""Compare one agent's providers with Placement's, and write what differs."""

import functools
import math
import random
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ml2core.api.placement import MAX_AMOUNT

from ..endpoint import Unreachable
from ..placement_client import Client, Refused
from .providers import OUR_TRAITS, Naming, Provider

_MAX_TRIES = 10
_PLACEMENT_DEFAULTS = {
    "allocation_ratio": 1.0,
    "min_unit": 1,
    "max_unit": MAX_AMOUNT,
    "reserved": 0,
    "step_size": 1,
}


@dataclass(frozen=True)
class Goal:
    naming: Naming
    providers: Sequence[Provider]
    #: Those under which the agent has, or may have had, providers.
    hypervisors: Collection[str]
    #: The ids of the providers that other agents report. It is costly, and seldom needed.
    others: Callable[[], Collection[str]]


class Reconciler:
    """One pass. With `write` off it only reads."""

    def __init__(self, client: Client, *, write: bool) -> None:
        self._client = client
        self._write = write
        #: What was found to differ, and what could not be read or fixed.
        self.differences: list[str] = []
        self.errors: list[str] = []

    def run(self, goal: Goal) -> None:
        try:
            for hypervisor in sorted(goal.hypervisors):
                self._attempt(hypervisor, functools.partial(self._tree, goal, hypervisor))
        except Unreachable as error:
            self.errors.append(str(error))

    def _attempt(self, name: str, step: Callable[[], None]) -> bool:
        """A step reads before it writes, so repeating it settles a clash of generations."""
        for tries in range(1, _MAX_TRIES + 1):
            try:
                step()
                return True
            except Refused as error:
                if error.code != "placement.concurrent_update" or tries == _MAX_TRIES:
                    self.errors.append(f"{name}: {error}")
                    break
                time.sleep(random.uniform(0, 0.02 * tries))
        return False

    def _change(self, difference: str, method: str, path: str, body: Any = None) -> None:
        if difference not in self.differences:
            self.differences.append(difference)
        if self._write:
            self._client.send(method, path, body)

    def _find(self, **query: str) -> list[dict[str, Any]]:
        return list(self._client.get("/resource_providers", **query)["resource_providers"])

    def _tree(self, goal: Goal, hypervisor: str) -> None:
        wanted = [each for each in goal.providers if each.hypervisor == hypervisor]
        if not (roots := self._find(name=hypervisor)):
            if wanted:
                self.errors.append(
                    f"Placement has no provider named {hypervisor}. Start its compute service, "
                    "or give the agent the right name in resource_provider_hypervisors"
                )
            return
        root_id = roots[0]["uuid"]
        tree = {each["uuid"]: each for each in self._find(in_tree=root_id)}
        unplaced = set()
        for provider in wanted:
            place = functools.partial(self._place, provider, root_id, tree.get(provider.id))
            if provider.parent_id in unplaced or not self._attempt(provider.name, place):
                unplaced.add(provider.id)
            elif self._write or provider.id in tree:
                self._fill(provider)
        self._withdraw_unwanted(goal, hypervisor, tree)

    def _place(self, provider: Provider, root_id: str, seen: Mapping[str, Any] | None) -> None:
        place = {"name": provider.name, "parent_provider_uuid": provider.parent_id or root_id}
        if seen is None:
            try:
                missing = f"{provider.name} is missing"
                self._change(missing, "POST", "/resource_providers", {"uuid": provider.id, **place})
                return
            except Refused as error:
                # Another server has just made it, or it stands in another tree.
                if error.status != 409 or not (found := self._find(uuid=provider.id)):
                    raise
                seen = found[0]
        if any(seen[key] != value for key, value in place.items()):
            misplaced = f"{provider.name} has another name or parent"
            self._change(misplaced, "PUT", f"/resource_providers/{provider.id}", place)

    def _fill(self, provider: Provider) -> None:
        # Traits first: bandwidth must not be offered on the wrong physical network.
        self._attempt(provider.name, functools.partial(self._traits, provider))
        if provider.inventories:
            self._attempt(provider.name, functools.partial(self._inventories, provider))

    def _traits(self, provider: Provider) -> None:
        path = f"/resource_providers/{provider.id}/traits"
        read = self._client.get(path)
        has = set(read["traits"])
        wanted = {name for name in has if not name.startswith(OUR_TRAITS)} | {*provider.traits}
        if wanted == has:
            return
        if self._write and (new := wanted - has):
            known = self._client.get("/traits", name=f"in:{','.join(sorted(new))}")["traits"]
            for name in sorted(new - set(known)):
                self._client.send("PUT", f"/traits/{name}")
        edits = ", ".join(
            f"{'lacks' if name in wanted else 'should not have'} {name}"
            for name in sorted(wanted ^ has)
        )
        self._change(f"{provider.name} {edits}", "PUT", path, read | {"traits": sorted(wanted)})

    def _inventories(self, provider: Provider) -> None:
        path = f"/resource_providers/{provider.id}/inventories"
        read = self._client.get(path)
        wanted, edits = dict(read["inventories"]), []
        for name, inventory in provider.inventories.items():
            has = wanted.pop(name, None)
            if inventory:
                wanted[name] = _PLACEMENT_DEFAULTS | inventory
            edits += _compare(name, has, wanted.get(name))
        if edits:
            difference = f"{provider.name} {', '.join(edits)}"
            self._change(difference, "PUT", path, read | {"inventories": wanted})

    def _withdraw_unwanted(self, goal: Goal, hypervisor: str, tree: dict[str, Any]) -> None:
        wanted = {provider.id for provider in goal.providers}
        ours = (goal.naming.recognise(hypervisor, p["name"], p["uuid"]) for p in tree.values())
        unwanted = [provider for provider in ours if provider and provider.id not in wanted]
        others = goal.others() if unwanted else ()
        for provider in sorted(unwanted, key=lambda each: each.parent_id is None):
            is_parent = any(each["parent_provider_uuid"] == provider.id for each in tree.values())
            if provider.id not in others and not is_parent:
                self._attempt(provider.name, functools.partial(self._withdraw, provider, tree))

    def _withdraw(self, provider: Provider, tree: dict[str, Any]) -> None:
        path = f"/resource_providers/{provider.id}"
        try:
            if self._client.get(f"{path}/inventories")["inventories"].keys() - provider.inventories:
                # Deleting it would take another owner's inventory along.
                self._inventories(provider)
                return
            self._change(f"{provider.name} is no longer reported", "DELETE", path)
        except Refused as error:
            if error.status != 404:
                raise
        del tree[provider.id]


def _compare(
    name: str, has: Mapping[str, float] | None, wanted: Mapping[str, float] | None
) -> list[str]:
    if not has or not wanted:
        return [] if has == wanted else [f"{'should not have' if has else 'lacks'} {name}"]
    return [
        f"has {name} {field} {has[field]} in place of {value}"
        for field, value in wanted.items()
        # MySQL keeps the ratio in single precision.
        if not math.isclose(has[field], value, rel_tol=1e-5 if field == "allocation_ratio" else 0)
    ]
