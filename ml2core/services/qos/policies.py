"""QoS policies."""

import functools
from collections import Counter
from collections.abc import Collection, Sequence

import sqlalchemy as sa

from ml2core.api import Attribute, Conflict, InUse, parsers
from ml2core.api.rules import ADMIN, READER
from ml2core.plugin.plugin import Plugin
from ml2core.plugin.resource import STANDARD_ATTRIBUTES, Document, Request, Resource
from ml2core.plugin.write import Write

from . import tables


class Policies(Resource):
    name = "policy"
    collection = "policies"
    path = "qos/policies"
    # Neutron has a policy's tags here.
    action_paths = ("policies",)
    table = tables.policies
    first_revision = 0
    attributes = (
        *STANDARD_ATTRIBUTES,
        Attribute("shared", parsers.boolean, default=False),
        Attribute("is_default", parsers.boolean, default=False),
        Attribute("rules", default=[]),
    )
    rules = {
        "shared_qos_policy": "field:policies:shared=True",
        "get_policy": f"{READER} or rule:shared_qos_policy",
        **dict.fromkeys(("create_policy", "update_policy", "delete_policy"), ADMIN),
    }
    aliases = {"qos-default": "A project's default QoS policy, for its new networks"}

    def __init__(self, plugin: Plugin) -> None:
        super().__init__(plugin)
        self.used_by += [functools.partial(self._projects_using, kind) for kind in tables.users]

    @property
    def object_type(self) -> str:
        return "qos_policy"

    def _projects_using(self, kind: str, policy_id: str) -> sa.Select[str]:
        users, owners = tables.users[kind], self.plugin.resources[kind].table
        return sa.select(owners.c.project_id).join(users).where(users.c.policy_id == policy_id)

    @property
    def title(self) -> str:
        return "QosPolicy"

    def create(self, write: Write, requests: Sequence[Request]) -> list[Document]:
        policies = [self.new_document(write, request) for request in requests]
        _claim_default(write, [each["project_id"] for each in policies if each["is_default"]])
        write.insert(self.name, policies, requests)
        return policies

    def update(self, write: Write, document: Document, request: Request) -> None:
        if request.get("is_default") and not document["is_default"]:
            _claim_default(write, [document["project_id"]])
        super().update(write, document, request)

    def delete(self, write: Write, document: Document) -> None:
        _refuse_if_used(write, document)
        for rule in document["rules"]:
            kind = f"{rule['type']}_rule"
            write.delete(kind, [write.get_one(kind, rule["id"])])
        write.delete(self.name, [document])


def defaults(write: Write, projects: Collection[str]) -> dict[str, str]:
    """The id of the default policy of each project that has one."""
    columns = tables.policies.c
    found = write.find(Policies.name, columns.project_id.in_(projects), columns.is_default)
    return {policy["project_id"]: policy["id"] for policy in found}


def _claim_default(write: Write, projects: Sequence[str]) -> None:
    if not projects:
        return
    write.tx.lock_names(["new default QoS policy"])
    [(project, count)] = Counter([*projects, *defaults(write, projects)]).most_common(1)
    if count > 1:
        raise Conflict(
            f"Project {project} can have only one default QoS policy. Clear is_default on the "
            "other first.",
            error_type="QoSPolicyDefaultAlreadyExists",
        )


def _refuse_if_used(write: Write, policy: Document) -> None:
    for kind, users in tables.users.items():
        query = sa.select(users.c.owner_id).where(users.c.policy_id == policy["id"])
        if user := write.connection.scalar(query.limit(1)):
            raise InUse(
                f"QoS policy {policy['id']} is used by {kind} {user}. Clear that {kind}'s "
                "qos_policy_id first.",
                error_type="QosPolicyInUse",
            )
