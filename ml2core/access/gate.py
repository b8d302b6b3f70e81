"""The one way in: authenticate a request, and give it its context and its guard."""

from collections.abc import Callable, Mapping
from typing import Any

from ml2core.api import RequestContext
from ml2core.plugin import visibility
from ml2core.plugin.plugin import Plugin

from .defaults import default_rules
from .guard import Guard, PolicyGuard
from .identity import ANONYMOUS, Caller, make_identify

_SEE_EVERYTHING = (
    "context_is_admin",
    "service_api",
    "context_is_advsvc",
    "context_with_global_access",
)


class Gate:
    """Building one checks the configuration, and opens no connection."""

    def __init__(self, plugin: Plugin) -> None:
        self._plugin = plugin
        self._identify = make_identify(plugin.conf)
        self.policy = None
        if self._identify is not None:
            from .policy import Policy

            self.policy = Policy(plugin.conf, default_rules(plugin))

    def identify(self, environ: Mapping[str, Any]) -> Caller:
        return ANONYMOUS if self._identify is None else self._identify(environ)

    def admit(self, caller: Caller | None, request_id: str, contents: Callable[[], Any]) -> Guard:
        """`contents` gives all that the request says. A public route has no caller."""
        if caller is None:
            return Guard(RequestContext(request_id=request_id, is_admin=False))
        credentials = {
            "project_id": caller.project_id,
            "tenant_id": caller.project_id,
            "user_id": caller.user_id,
            "roles": list(caller.roles),
            "service_roles": list(caller.service_roles),
        }
        own, policy = {"project_id": caller.project_id}, self.policy
        context = RequestContext(
            request_id=request_id,
            project_id=caller.project_id,
            user_id=caller.user_id,
            roles=caller.roles,
            is_admin=policy is None or policy.allows("context_is_admin", own, credentials),
        )
        if policy is None:
            return Guard(context)
        if not any(policy.allows(rule, own, credentials) for rule in _SEE_EVERYTHING):
            context = visibility.limited(context, contents())
        return PolicyGuard(context, self._plugin, policy, credentials)
