"""The one way in: authenticate a request, and give it its context and its guard."""

import logging
from collections.abc import Callable, Mapping
from typing import Any

from ml2core.api import RequestContext
from ml2core.config.loading import find_file
from ml2core.engine import visibility
from ml2core.plugin.ml2 import Ml2Plugin

from .caller import Caller
from .defaults import default_policy
from .guard import Guard, PolicyGuard
from .identity import ANONYMOUS, make_identify

LOG = logging.getLogger(__name__)


class Gate:
    """Building one checks the configuration, and opens no connection."""

    def __init__(self, plugin: Ml2Plugin) -> None:
        self._plugin = plugin
        self._identify = make_identify(plugin.conf)
        self.policy = None
        if self._identify is not None:
            from .policy import Policy

            self.policy = Policy(plugin.conf, default_policy(plugin))
        elif path := find_file(plugin.conf, plugin.conf.oslo_policy.policy_file or "policy.yaml"):
            LOG.warning("%s is ignored: without authentication, everybody may do everything.", path)

    def identify(self, environ: Mapping[str, Any]) -> Caller:
        return ANONYMOUS if self._identify is None else self._identify(environ)

    def admit(self, caller: Caller | None, request_id: str, contents: Callable[[], Any]) -> Guard:
        """`contents` gives all that the request says. A public route has no caller."""
        if caller is None:
            return Guard(RequestContext(request_id=request_id, is_admin=False))
        policy = self.policy
        credentials = {} if policy is None else policy.credentials(caller)
        context = RequestContext(
            request_id=request_id,
            project_id=caller.project_id,
            user_id=caller.user_id,
            roles=caller.roles,
            is_admin=policy is None or credentials["is_admin"],
        )
        if policy is None:
            return Guard(context)
        if not (credentials["has_global_access"] or credentials["is_service_role"]):
            context = visibility.limited(context, contents)
        return PolicyGuard(context, self._plugin.engine, policy, credentials)
