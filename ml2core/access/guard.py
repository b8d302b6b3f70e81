"""Authorization: apply the policy to one request."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from ml2core.api import (
    Action,
    HTTPBadRequest,
    NotAuthorized,
    NotFound,
    Request,
    RequestContext,
    ResourceDict,
)
from ml2core.engine.engine import Engine
from ml2core.engine.kind import Kind, named_by

if TYPE_CHECKING:
    from .policy import Policy


class PolicyNotAuthorized(NotAuthorized):
    def __init__(self, rule: str) -> None:
        super().__init__(f"The policy's rule {rule} does not allow this for your roles.")


class Guard:
    """Allows everything: the guard of a server without authentication."""

    def __init__(self, context: RequestContext) -> None:
        self.context = context

    def check_create(self, kind: Kind, requests: Sequence[Request]) -> None:
        pass

    def check_update(self, kind: Kind, resource_id: str, request: Request) -> None:
        pass

    def check_delete(self, kind: Kind, resource_id: str) -> None:
        pass

    def check_query(self, kind: Kind, attributes: Collection[str]) -> None:
        """Filtering or sorting by an attribute would give its value away."""

    def check_action(self, kind: Kind | None, action: Action, fields: Mapping[str, str]) -> None:
        pass

    def readable(self, kind: Kind, views: Sequence[ResourceDict]) -> Sequence[ResourceDict]:
        """The views that the caller may get."""
        return views

    def redacted(self, kind: Kind, views: Sequence[ResourceDict]) -> Sequence[ResourceDict]:
        """The views without the attributes that the caller may not get."""
        if not kind.invisible:
            return views
        return [{n: value for n, value in v.items() if n not in kind.invisible} for v in views]


class PolicyGuard(Guard):
    def __init__(
        self,
        context: RequestContext,
        engine: Engine,
        policy: Policy,
        credentials: dict[str, Any],
    ) -> None:
        super().__init__(context)
        self._engine, self._policy, self._credentials = engine, policy, credentials
        # What the request refers to. A hidden one is not found, whatever the rule would say.
        self._named: set[str] = set()
        self._parents: dict[tuple[str, str], ResourceDict] = {}
        # The views that are being checked, whose parents are read together.
        self._page: Sequence[ResourceDict] = ()
        # By rule: the target's keys that it has looked at, and its verdict for their values. So a
        # list of a thousand ports costs a few evaluations.
        self._verdicts: dict[str, tuple[list[str], dict[str, bool]]] = {}

    def check_create(self, kind: Kind, requests: Sequence[Request]) -> None:
        self._note_named(kind, requests)
        for request in requests:
            owner = request.get("project_id") or self.context.project_id
            if owner != self.context.project_id and not self._credentials["can_set_project_id"]:
                raise HTTPBadRequest("Only an admin may name another project_id.")
            # Naming the default is no choice, unless it overrides the network's value.
            chosen = {
                name: value
                for name, value in request.items()
                if value != kind.by_name[name].default or kind.by_name[name].inherit
            }
            target = kind.with_defaults(request) | {"project_id": owner, "tenant_id": owner}
            self._require_all(f"create_{kind.resource.rule_name}", kind, target, chosen)

    def check_update(self, kind: Kind, resource_id: str, request: Request) -> None:
        self._note_named(kind, [request])
        view, rule = self._get(kind, resource_id), f"update_{kind.resource.rule_name}"
        if not self._allows(rule, _Target(self, kind, view)):
            # As in Neutron, another project's address group is not found, even if it is shared.
            if rule == "update_address_group" and view["project_id"] != self.context.project_id:
                raise kind.resource.not_found(resource_id)
            raise PolicyNotAuthorized(rule)
        self._require_all(rule, kind, view | request, request)

    def check_delete(self, kind: Kind, resource_id: str) -> None:
        self._require(f"delete_{kind.resource.rule_name}", kind, self._get(kind, resource_id))

    def check_query(self, kind: Kind, attributes: Collection[str]) -> None:
        own = dict.fromkeys(("project_id", "tenant_id"), self.context.project_id)
        for name in attributes:
            if (rule := f"get_{kind.resource.rule_name}:{name}") in self._policy and name != "tags":
                self._require(rule, kind, own)

    def check_action(self, kind: Kind | None, action: Action, fields: Mapping[str, str]) -> None:
        rule, project_id = action.rule, fields.get("project_id")
        # As in Neutron, the rule is for other projects' quotas. Nova reads this one at each boot.
        if rule == "get_quota" and project_id == self.context.project_id:
            return
        if kind and action.method == "POST" and rule.endswith(":tags"):
            adding = f"create_{kind.resource.rule_name}:tags"
            rule = adding if adding in self._policy else rule
        if kind and "id" in fields:
            self._require(rule, kind, self._get(kind, fields["id"]))
        else:
            self._require(rule, kind, {**fields, "tenant_id": project_id})

    def readable(self, kind: Kind, views: Sequence[ResourceDict]) -> Sequence[ResourceDict]:
        self._page = views
        return [
            view for view in views if self._may_read(f"get_{kind.resource.rule_name}", kind, view)
        ]

    def redacted(self, kind: Kind, views: Sequence[ResourceDict]) -> Sequence[ResourceDict]:
        guarded = self._policy.attribute_rules(f"get_{kind.resource.rule_name}")
        self._page, results = views, []
        for view in views:
            hidden = [n for n, rule in guarded.items() if not self._may_read(rule, kind, view)]
            results.append(
                {n: value for n, value in view.items() if n not in hidden} if hidden else view
            )
        return super().redacted(kind, results)

    def _note_named(self, kind: Kind, requests: Sequence[Request]) -> None:
        for reference in kind.locking_references:
            self._named.update(
                each for request in requests for each in named_by(reference, request)
            )

    def _get(self, kind: Kind, resource_id: str) -> ResourceDict:
        view = self._engine.view(self.context, kind.name, resource_id, for_caller=True)
        if not self.readable(kind, [view]):
            raise kind.resource.not_found(resource_id)
        return view

    def _require_all(self, rule: str, kind: Kind, target: ResourceDict, request: Request) -> None:
        """The operation's rule, and that of each attribute, and part of one, that has a rule."""
        self._require(rule, kind, target)
        for name, value in request.items():
            items = value if isinstance(value, list) else [value]
            parts = {part for item in items if isinstance(item, dict) for part in item}
            for finer in (f"{rule}:{name}", *(f"{rule}:{name}:{part}" for part in sorted(parts))):
                if finer in self._policy:
                    self._require(finer, kind, target)

    def _require(self, rule: str, kind: Kind | None, view: Mapping[str, Any]) -> None:
        target = _Target(self, kind, view)
        if self._allows(rule, target):
            return
        if self._policy.allows(rule, target, self._credentials | {"service_roles": ["service"]}):
            raise NotAuthorized(
                f"The policy's rule {rule} allows this only with a service token. Ask the service "
                "that uses it, such as Nova, to release it.",
                error_type="PolicyNotAuthorized",
            )
        raise PolicyNotAuthorized(rule)

    def _may_read(self, rule: str, kind: Kind, view: ResourceDict) -> bool:
        try:
            return self._allows(rule, _Target(self, kind, view))
        except NotFound:
            return False

    def _allows(self, rule: str, target: _Target) -> bool:
        keys, verdicts = self._verdicts.setdefault(rule, ([], {}))
        if (verdict := verdicts.get(target.signature(keys))) is None:
            verdict = self._policy.allows(rule, target, self._credentials)
            if new := [key for key in target.read if key not in keys]:
                keys += new
                verdicts.clear()
            verdicts[target.signature(keys)] = verdict
        return verdict

    def parent(self, kind: str, link: str, resource_id: str) -> ResourceDict:
        """`link` is the attribute by which a view names its parent of this kind."""
        if (kind, resource_id) not in self._parents and len(self._page) > 1:
            self._read_parents(kind, {view[link] for view in self._page if view.get(link)})
        if (kind, resource_id) not in self._parents:
            self._parents[kind, resource_id] = self._engine.view(
                self.context, kind, resource_id, for_caller=resource_id in self._named, brief=True
            )
        return self._parents[kind, resource_id]

    def _read_parents(self, kind: str, ids: set[str]) -> None:
        found = self._engine.get(
            kind, (i for i in ids - self._named if (kind, i) not in self._parents)
        )
        for view in self._engine.views(self.context, kind, [*found.values()], brief=True):
            self._parents[kind, view["id"]] = view

    def kind_called(self, word: str) -> str | None:
        for kind in self._engine.kinds.values():
            if word in (kind.name, kind.collection):
                return kind.name
        return None


class _Target(Mapping[str, Any]):
    """What a rule sees: the resource's attributes and, as `network:project_id`, its parents'."""

    def __init__(self, guard: PolicyGuard, kind: Kind | None, view: Mapping[str, Any]) -> None:
        self._guard, self._kind, self._view = guard, kind, view
        #: The keys of the view that the answers so far depended on.
        self.read: dict[str, None] = {}

    def signature(self, keys: Sequence[str]) -> str:
        return repr([self._view.get(key) for key in keys])

    def __getitem__(self, key: str) -> Any:
        # Older policy files write network:tenant_id in this way.
        if key in ("network_tenant_id", "network_project_id"):
            key = key.replace("_", ":", 1)
        word, colon, attribute = key.partition(":")
        kind, link = self._guard.kind_called(word) if colon else None, None
        if self._kind is not None and word == "ext_parent" and self._kind.parent:
            kind, link = self._kind.parent.kind, self._kind.parent.path
        if kind is None:
            return self._own(key)
        if self._kind is not None and kind == self._kind.name:
            return self._own(attribute)
        link = link or f"{kind}_id"
        if (parent_id := self._own(link)) is None:
            raise KeyError(key)
        parent = self._guard.parent(kind, link, parent_id)
        outer = self._kind.outer if self._kind and word == "ext_parent" else None
        if outer and outer.container and attribute in ("project_id", "tenant_id"):
            # However deep a part is nested, its owner is that of the whole.
            return _Target(self._guard, outer, parent)[key]
        return parent[attribute]

    def _own(self, key: str) -> Any:
        self.read[key] = None
        return self._view[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._view)

    def __len__(self) -> int:
        return len(self._view)
