"""Answer the pulls that ask for one of Neutron's versions."""

from collections.abc import Callable
from typing import Any

from ml2core.api import Core, Document, Filters, InvalidInput, RequestContext, RpcMethod
from ml2core.rpc import as_service, checked
from ml2core.rpc.arguments import as_filters
from ml2core.rpc.errors import IncompatibleResourceVersion, InvalidResourceType

from . import objects
from .catalogue import STORED, users_of
from .census import Census
from .guard import Guard
from .objects import VERSIONS, Primitive

# Extensions ask for these. The server has no such resources, so the true answer is none.
_ABSENT = ("Log", "ConntrackHelper", "NDPProxy", "LocalIPAssociation")


class Pulls:
    """The server's own types come first: a plugin may provide one of the same name."""

    def __init__(self, core: Core, census: Census, guard: Guard) -> None:
        self._core, self._census, self._guard = core, census, guard

    def pull(self, usual: RpcMethod, context: RequestContext, **arguments: Any) -> Any:
        def answer(name: str, version: str) -> Primitive | None:
            # A trunk is asked for by its parent port.
            key = "port_id" if name == "Trunk" else "id"
            filters = {key: [checked("resource_id", arguments["resource_id"], str)]}
            return next(iter(self._find(context, name, version, filters)), None)

        return _own_or(answer, usual, context, arguments)

    def bulk_pull(self, usual: RpcMethod, context: RequestContext, **arguments: Any) -> Any:
        def answer(name: str, version: str) -> list[Primitive]:
            filters = as_filters("filter_kwargs", arguments.get("filter_kwargs"))
            return self._find(context, name, version, filters)

        return _own_or(answer, usual, context, arguments)

    def _find(
        self, context: RequestContext, name: str, version: str, filters: Filters
    ) -> list[Primitive]:
        if name in _ABSENT:
            return []
        self._census.settle(users_of(name), **{name: version})
        if name == "PortForwarding":
            found = self._forwardings(as_service(context), filters)
        else:
            found = self._stored(as_service(context), name, filters)
        if not found or len(found) < len(set(filters.get("id", ()))):
            self._guard.check()
        return [objects.primitive(name, version, each) for each in found]

    def _stored(self, context: RequestContext, name: str, filters: Filters) -> list[Document]:
        source = STORED[name]
        filters = {
            "security_groups" if key == "security_group_ids" else key: values
            for key, values in filters.items()
        }
        ids = [each["id"] for each in self._core.get_resources(context, source.kind, filters)]
        # Objects hold more than the API shows. A kind that is turned off has no ids.
        documents = self._core.store.get(source.kind, ids) if ids else {}
        return source.fields(self._core, documents.values())

    def _forwardings(self, context: RequestContext, filters: Filters) -> list[Document]:
        if filters.keys() != {"floatingip_id"}:
            raise InvalidInput("PortForwarding can be pulled only by floatingip_id.")
        floating = self._core.get_resources(context, "floatingip", {"id": filters["floatingip_id"]})
        return [one for each in floating for one in objects.port_forwardings(each).values()]


def _own_or(
    answer: Callable[[str, str], Any], usual: RpcMethod, context: RequestContext, arguments: Any
) -> Any:
    try:
        return usual(context, **arguments)
    except (InvalidResourceType, IncompatibleResourceVersion):
        name, version = str(arguments["resource_type"]), str(arguments["version"])
        if name not in (*STORED, "PortForwarding", *_ABSENT) or not version.startswith("1."):
            raise
    if name not in _ABSENT and version not in VERSIONS[name]:
        raise IncompatibleResourceVersion(
            f"The server has Neutron's {name} in the versions {', '.join(VERSIONS[name])}, and not "
            f"in {version}. Run agents of a release from 2023.1 to 29."
        )
    return answer(name, version)
