"""RBAC policies. The lock of the shared object guards them.

An object's `shared` is true just when a policy shares it with "*", and a network's
`router:external` just when any policy makes it external. Either side may be changed, and the other
follows.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any

import sqlalchemy as sa

from ml2core.api import (
    STANDARD_ATTRIBUTES,
    Attribute,
    BadRequest,
    Conflict,
    Document,
    Edit,
    InUse,
    InvalidInput,
    Request,
    Resource,
    parsers,
)
from ml2core.api.rules import ADMIN
from ml2core.db.tables import rbac_policies as policies
from ml2core.engine import references, visibility
from ml2core.engine.engine import Engine
from ml2core.engine.kind import Kind
from ml2core.engine.views import SHARED_WITH
from ml2core.engine.write import Write

EVERYONE = "*"
SHARED, EXTERNAL = "access_as_shared", "access_as_external"
#: The object's attribute that mirrors each action.
FLAGS = {SHARED: "shared", EXTERNAL: "router:external"}

_NOT_EVERYONE = f"{ADMIN} or not field:rbac_policy:target_tenant=*"


class Policies(Resource[Write]):
    name = "rbac_policy"
    collection = "rbac_policies"
    path = "rbac-policies"
    table = policies
    attributes = (
        *(a for a in STANDARD_ATTRIBUTES if a.name in ("id", "project_id", "tenant_id")),
        Attribute("object_type", parsers.text(64), required=True, allow_put=False),
        Attribute("object_id", parsers.identifier, required=True, allow_put=False),
        Attribute("action", parsers.text(32), required=True, allow_put=False),
        Attribute(
            "target_tenant",
            parsers.as_invalid_input(parsers.text(min_length=1)),
            required=True,
            write_rule=_NOT_EVERYONE,
        ),
    )
    aliases = {"rbac-policies": "Sharing networks and other resources with chosen projects"}

    def __init__(self, engine: Engine) -> None:
        self._kinds = engine.kinds

    def lock_guard(self, write: Write, ids: Collection[str]) -> bool:
        for kind, objects in self._by_kind(list(write.get(self.name, ids).values())).items():
            write.lock(kind, objects)
        return True

    def create(self, write: Write, requests: Sequence[Request]) -> list[Document]:
        documents = [write.new_document(self.name, request) for request in requests]
        for target in self._lock_objects(write, documents):
            if target["project_id"] != write.context.project_id and not write.context.is_admin:
                raise InvalidInput("Only its owner, or an admin, can share a resource.")
        self._refuse_twins(write, documents)
        write.add(self.name, documents, requests)
        self._update_objects(write, documents)
        return documents

    def update(self, write: Write, document: Document, request: Request) -> None:
        if (new := document | request) != document:
            self._refuse_twins(write, [new])
            self._keep_default_external(write, document)
            write.replace(self.name, [new], [request])
            self._refuse_if_needed(write, [document])
            self._update_objects(write, [new])

    def delete(self, write: Write, document: Document) -> None:
        self._keep_default_external(write, document)
        write.remove(self.name, [document])
        self._refuse_if_needed(write, [document])
        self._update_objects(write, [document])

    def follow_flags(self, resource: Resource[Any], write: Write, edits: Sequence[Edit]) -> None:
        """Add and remove policies as objects of this kind go, or have a flag changed."""
        wanted = []
        for edit in edits:
            old, new = edit.original or {}, edit.document
            if new is None:
                if any(old.get(key) for key in (*FLAGS.values(), SHARED_WITH)):
                    write.remove(self.name, self._of_objects(write, [old["id"]]))
            elif old and edit.request is not None:
                for action, flag in FLAGS.items():
                    if new.get(flag) and not old.get(flag):
                        wanted.append(self._for_everyone(resource, write, new, action))
                    elif old.get(flag) and not new.get(flag):
                        self._withdraw(write, old, action)
        write.add(self.name, wanted)

    def follow_creates(
        self, resource: Resource[Any], write: Write, new: Sequence[Document]
    ) -> None:
        """Once the objects are stored, so that drivers get them before their policies."""
        wanted = [
            (each, action) for each in new for action, flag in FLAGS.items() if each.get(flag)
        ]
        write.add(self.name, [self._for_everyone(resource, write, *each) for each in wanted])

    def _for_everyone(
        self, resource: Resource[Any], write: Write, target: Document, action: str
    ) -> Document:
        about = {"object_type": resource.object_type, "object_id": target["id"], "action": action}
        owner = {"project_id": target["project_id"], "target_tenant": EVERYONE}
        return write.new_document(self.name, about | owner)

    def _withdraw(self, write: Write, target: Document, action: str) -> None:
        withdrawn = [
            policy
            for policy in self._of_objects(write, [target["id"]])
            if policy["action"] == action
            and (action == EXTERNAL or policy["target_tenant"] == EVERYONE)
        ]
        write.remove(self.name, withdrawn)
        if withdrawn:
            title = self._kinds[self._kind(withdrawn[0])].resource.title
            in_use = "InvalidSharedSetting" if title == "Network" else f"{title}InUse"
            self._refuse_if_needed(write, withdrawn, in_use)

    def _kind(self, policy: Document) -> str:
        kinds = {
            k.resource.object_type: k.name for k in self._kinds.values() if k.resource.shareable
        }
        if (object_type := policy["object_type"]) not in kinds:
            raise InvalidInput(f"object_type {object_type!r} is not one of {', '.join(kinds)}.")
        return kinds[object_type]

    def _by_kind(self, documents: Sequence[Document]) -> dict[str, list[str]]:
        """The ids of these policies' objects."""
        ids = defaultdict(list)
        for policy in documents:
            ids[self._kind(policy)].append(policy["object_id"])
        return ids

    def _lock_objects(self, write: Write, documents: Sequence[Document]) -> list[Document]:
        for policy in documents:
            kind, action = self._kind(policy), policy["action"]
            attributes = self._kinds[kind].by_name
            actions = [each for each, flag in FLAGS.items() if flag in attributes]
            if action not in actions:
                raise BadRequest(
                    f"The action {action!r} does not apply to a {kind}; "
                    f"use {' or '.join(actions)}.",
                    error_type="InvalidActionForType",
                )
        found: dict[str, Document] = {}
        for kind, ids in self._by_kind(documents).items():
            found |= self._kinds[kind].all_of(ids, write.lock(kind, ids))
            visibility.check(
                write.connection, write.context, self._kinds[kind], map(found.__getitem__, ids)
            )
        return [found[policy["object_id"]] for policy in documents]

    def _of_objects(self, write: Write, ids: Iterable[str]) -> list[Document]:
        return write.find(self.name, policies.c.object_id.in_(set(ids)))

    def _refuse_twins(self, write: Write, new: Sequence[Document]) -> None:
        keys = ("object_id", "action", "target_tenant")
        alike = write.find(self.name, *(policies.c[k].in_({each[k] for each in new}) for k in keys))
        grants = [tuple(each[key] for key in keys) for each in (*alike, *new)]
        if len(set(grants)) < len(grants):
            raise Conflict("Such an RBAC policy exists already.", error_type="DuplicateRbacPolicy")

    def _keep_default_external(self, write: Write, policy: Document) -> None:
        is_for_all = (policy["action"], policy["target_tenant"]) == (EXTERNAL, EVERYONE)
        if is_for_all and write.get_one("network", policy["object_id"])["is_default"]:
            raise InUse(
                f"Every project must reach the default external network {policy['object_id']}. "
                "Set its is_default to false first.",
                error_type="RbacPolicyInUse",
            )

    def _refuse_if_needed(
        self, write: Write, gone: Sequence[Document], error_type: str = "RbacPolicyInUse"
    ) -> None:
        """Refuse if a project that uses the object has just lost its access."""
        kind, object_id = self._kind(gone[0]), gone[0]["object_id"]
        left = self._of_objects(write, [object_id])
        losers = {each["target_tenant"] for each in gone}
        allowed = {each["target_tenant"] for each in left}
        if EVERYONE in allowed:
            return
        allowed |= {"", write.get_one(kind, object_id)["project_id"]}

        def is_loser(project: sa.ColumnElement[Any]) -> sa.ColumnElement[bool]:
            among = sa.true() if EVERYONE in losers else project.in_(losers)
            return sa.and_(project.not_in(allowed), among)

        if _is_used(write, self._kinds[kind], object_id, is_loser):
            raise InUse(
                f"The {kind} {object_id} must stay shared while another project uses it.",
                error_type=error_type,
            )

    def _update_objects(self, write: Write, changed: Sequence[Document]) -> None:
        present = defaultdict(list)
        for policy in self._of_objects(write, (each["object_id"] for each in changed)):
            present[policy["object_id"]].append(policy)
        for kind, ids in self._by_kind(changed).items():
            targets = write.get(kind, ids).values()
            write.replace(kind, [flagged(each, present[each["id"]]) for each in targets])


def flagged(target: Document, own: Sequence[Document]) -> Document:
    """The object, showing what its policies say."""
    sharers = sorted(each["target_tenant"] for each in own if each["action"] == SHARED)
    new = target | {"shared": EVERYONE in sharers}
    new[SHARED_WITH] = [project for project in sharers if project != EVERYONE]
    if "router:external" in target:
        new["router:external"] = any(each["action"] == EXTERNAL for each in own)
    return new


def _is_used(
    write: Write,
    kind: Kind,
    object_id: str,
    by: Callable[[sa.ColumnElement[Any]], sa.ColumnElement[bool]],
) -> bool:
    """Whether a project that meets the condition `by` uses the object."""
    for users in (query for part in kind.parts for query in part.projects_using(object_id)):
        if write.connection.execute(users.where(by(users.selected_columns[0])).limit(1)).first():
            return True
    for other, reference in kind.referrers:
        if reference.lock and reference.on_delete == "refuse" and "project_id" in other.table.c:
            theirs, documents = by(other.table.c.project_id), write.documents[other]
            if references.users(documents, other, reference, [object_id], theirs, limit=1):
                return True
    return False
