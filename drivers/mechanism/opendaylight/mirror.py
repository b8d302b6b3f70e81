"""Keep the controller's store equal to the database. Every step can be repeated."""

import logging
from collections.abc import Callable, Mapping
from typing import Any

from ml2core.api import Core, RequestContext, ServiceUnavailable

from . import bodies
from .bodies import KINDS
from .client import Client

LOG = logging.getLogger(__name__)

#: The controller's own status for a resource that names one that it lacks.
_LACKS_DEPENDENCY = 442
_DEPENDENCIES = {
    "security_group_id": "security_group",
    "remote_group_id": "security_group",
    "qos_policy_id": "qos_policy",
}

#: networking-odl's marker network. A controller without it has lost its store.
_MARKER_ID = "bd8db3a8-2b30-4083-a8b3-b3fd46401142"
_MARKER = {
    "id": _MARKER_ID,
    "tenant_id": _MARKER_ID,
    "name": "Sync Canary Network",
    "admin_state_up": False,
}
_NEW_MARKER = _MARKER | {"name": "Sync Canary Network (resync due)"}


class Mirror:
    def __init__(self, core: Core, client: Client, request_resync: Callable[[], None]) -> None:
        self._core, self._client, self._request_resync = core, client, request_resync

    def store(self, kind: str, resource: Mapping[str, Any], *, is_update: bool) -> None:
        if self._write(kind, resource, is_update):
            return
        # Waiting for a resync could last forever, since this call may be part of one.
        for name, needed_kind in _DEPENDENCIES.items():
            if needed_id := resource.get(name):
                found = self._core.get_resources(RequestContext(), needed_kind, {"id": [needed_id]})
                if not found:
                    # It has been deleted, so a later call updates or deletes this resource.
                    return
                self._write(needed_kind, found[0], is_update=False)
        if not self._write(kind, resource, is_update):
            raise ServiceUnavailable(
                f"OpenDaylight answered {_LACKS_DEPENDENCY}: it lacks something that "
                f"{kind} {resource['id']} refers to."
            )
        self._request_resync()

    def remove(self, kind: str, resource_id: str) -> None:
        path = f"{KINDS[kind].path}/{resource_id}"
        if self._client.request("DELETE", path, expect=(200, 204, 404)).status == 404:
            # A controller that is still starting answers 404 to everything. This raises then.
            self.check_marker()
            self._client.request("DELETE", path, expect=(200, 204, 404))

    def check_marker(self) -> None:
        """Have the controller refilled if it has lost its store.

        The marker goes in before the resync, so a second loss during it is noticed too. Its name
        says that the resync is still to be asked for, in case this server dies just then.
        """
        path = f"networks/{_MARKER_ID}"
        reply = self._client.request("GET", path, expect=(200, 404))
        if reply.status == 404:
            self._client.request("POST", "networks", {"network": _NEW_MARKER}, expect=(201, 409))
        elif reply.body["network"].get("name") != _NEW_MARKER["name"]:
            return
        LOG.warning("OpenDaylight is new or has lost its store, and is sent everything")
        self._request_resync()
        self._client.request("PUT", path, {"network": _MARKER}, expect=(200, 404))

    def remove_leftovers(self) -> None:
        for kind, form in reversed(KINDS.items()):
            # The controller is read first, or what is created meanwhile would seem left over.
            listed = self._client.request("GET", form.path, expect=(200, 404)).body or {}
            present = {each["id"] for each in listed.get(form.list_key) or ()}
            wanted = {each["id"] for each in self._core.get_resources(RequestContext(), kind)}
            for resource_id in sorted(present - wanted - {_MARKER_ID}):
                LOG.info("Removing %s %s, which only OpenDaylight has", kind, resource_id)
                self.remove(kind, resource_id)

    def _write(self, kind: str, resource: Mapping[str, Any], is_update: bool) -> bool:
        """Create or overwrite, whichever it takes. False if the controller lacks a dependency."""
        first, second = (self._put, self._post) if is_update else (self._post, self._put)
        status = first(kind, resource)
        if status in (404, 409):
            status = second(kind, resource)
        if status in (404, 409):
            raise ServiceUnavailable(f"OpenDaylight both has and lacks {kind} {resource['id']}.")
        return status != _LACKS_DEPENDENCY

    def _post(self, kind: str, resource: Mapping[str, Any]) -> int:
        body = bodies.body(kind, resource, is_update=False)
        expected = (200, 201, 409, _LACKS_DEPENDENCY)
        return self._client.request("POST", KINDS[kind].path, body, expect=expected).status

    def _put(self, kind: str, resource: Mapping[str, Any]) -> int:
        path = f"{KINDS[kind].path}/{resource['id']}"
        body = bodies.body(kind, resource, is_update=True)
        reply = self._client.request("PUT", path, body, expect=(200, 404, _LACKS_DEPENDENCY))
        if reply.status == 200 and reply.body is None:
            LOG.info("OpenDaylight keeps a newer revision of %s %s", kind, resource["id"])
        return reply.status
