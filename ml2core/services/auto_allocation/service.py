"""The service plugin of auto-allocated topologies, which needs no entry in `service_plugins`."""

from collections.abc import Sequence
from typing import Any

from ml2core.api import (
    Action,
    BadRequest,
    NotAuthorized,
    RequestContext,
    ResourceExtension,
    ServicePlugin,
    parsers,
    rules,
)

from .default_network import DefaultNetwork
from .topology import Topologies

_PATH = "/auto-allocated-topology/{project_id}"
# Clients that are given no project put this word in the path, and mean the caller's.
_OWN = "None"


class AutoAllocationService(ServicePlugin):
    """Gives a project a network that leads outside, as Nova asks for with `networks: auto`."""

    def get_api_resources(self) -> Sequence[ResourceExtension]:
        if self.core.get_service_plugin("router"):
            self.extension_aliases = {"auto-allocated-topology": "A project's first network"}
        return [DefaultNetwork()]

    def get_api_actions(self) -> Sequence[Action]:
        self._topologies = Topologies(self.core)
        is_own = f"'{_OWN}':%(project_id)s"
        return [
            Action(
                "GET",
                _PATH,
                self._get,
                rule="get_auto_allocated_topology",
                default=f"{rules.READER} or (role:reader and {is_own})",
                query=["fields"],
            ),
            Action(
                "DELETE",
                _PATH,
                self._delete,
                rule="delete_auto_allocated_topology",
                default=f"{rules.MEMBER} or (role:member and {is_own})",
            ),
        ]

    def _get(
        self, context: RequestContext, body: Any, project_id: str, fields: Sequence[str]
    ) -> dict[str, Any]:
        project_id = _project(context, project_id)
        if "dry-run" in fields:
            self._topologies.requirements(context)
            network_id = "dry-run=pass"
        elif fields:
            raise BadRequest("Unrecognized field. Leave fields out, or give fields=dry-run.")
        else:
            network_id = self._topologies.provide(context, project_id)
        topology = {"id": network_id, "project_id": project_id, "tenant_id": project_id}
        return {"auto_allocated_topology": topology}

    def _delete(self, context: RequestContext, body: Any, project_id: str) -> None:
        self._topologies.delete(context, _project(context, project_id))


def _project(context: RequestContext, named: str) -> str:
    project_id = context.project_id if named == _OWN else named
    if not project_id:
        raise BadRequest("The request belongs to no project. Put a project's id in the path.")
    if project_id != context.project_id and not context.is_admin:
        raise NotAuthorized("Only an admin may ask about another project's topology.")
    return str(parsers.parse_value("project_id", parsers.text(), project_id))
