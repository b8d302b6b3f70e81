"""QoS policies."""

from collections import Counter
from collections.abc import Collection, Sequence

from ml2core.api import (
    STANDARD_ATTRIBUTES,
    ApiError,
    Attribute,
    Conflict,
    Document,
    InUse,
    Request,
    Resource,
    Write,
    parsers,
)
from ml2core.api.rules import ADMIN, READER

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

    shareable = True

    @property
    def object_type(self) -> str:
        return "qos_policy"

    @property
    def title(self) -> str:
        return "QosPolicy"

    def in_use(self, resource_id: str, user: str) -> ApiError:
        return InUse(
            f"QoS policy {resource_id} is used by {user}. Clear its qos_policy_id first.",
            error_type="QosPolicyInUse",
        )

    def create(self, write: Write, requests: Sequence[Request]) -> list[Document]:
        policies = [write.new_document(self.name, request) for request in requests]
        _claim_default(write, [each["project_id"] for each in policies if each["is_default"]])
        write.add(self.name, policies, requests)
        return policies

    def update(self, write: Write, document: Document, request: Request) -> None:
        if request.get("is_default") and not document["is_default"]:
            _claim_default(write, [document["project_id"]])
        super().update(write, document, request)

    def delete(self, write: Write, document: Document) -> None:
        for rule in document["rules"]:
            kind = f"{rule['type']}_rule"
            write.remove(kind, [write.get_one(kind, rule["id"])])
        write.remove(self.name, [document])


def defaults(write: Write, projects: Collection[str]) -> dict[str, str]:
    """The id of the default policy of each project that has one."""
    columns = tables.policies.c
    found = write.find(Policies.name, columns.project_id.in_(projects), columns.is_default)
    return {policy["project_id"]: policy["id"] for policy in found}


def _claim_default(write: Write, projects: Sequence[str]) -> None:
    if not projects:
        return
    write.lock_name("new default QoS policy")
    [(project, count)] = Counter([*projects, *defaults(write, projects)]).most_common(1)
    if count > 1:
        raise Conflict(
            f"Project {project} can have only one default QoS policy. Clear is_default on the "
            "other first.",
            error_type="QoSPolicyDefaultAlreadyExists",
        )
