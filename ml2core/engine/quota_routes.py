"""The API by which operators set quotas, and projects read them."""

from functools import partial
from typing import Any

import sqlalchemy as sa

from ml2core.api import Action, BadRequest, HTTPBadRequest, NotFound, RequestContext, parsers, rules
from ml2core.api.parsers import parse_value
from ml2core.db.tables import quotas

from .engine import Engine
from .quotas import UNLIMITED, forget_room
from .write import Write

ALIASES = {
    "quotas": "Limits on what a project may create",
    "quota_details": "How much of its quotas a project has used",
    "quota-check-limit": "Refusing a limit that is below the usage",
    "quota-check-limit-default": "Doing so unless the request has `force`",
}
_LIMIT = parsers.integer(UNLIMITED, 2**31 - 1)


class QuotaRoutes:
    def __init__(self, engine: Engine) -> None:
        self._engine, self._defaults = engine, engine.quotas.defaults
        self._usage = engine.quotas.usage
        one = "/quotas/{project_id}"
        reading = partial(Action, "GET", rule="get_quota", default=rules.READER)
        asking = partial(Action, "GET", rule="get_quota_project", default="@")
        keys = dict.fromkeys(self._defaults, _LIMIT) | {"force": parsers.boolean}
        quota = parsers.record(keys, optional_keys=keys)
        body = parsers.schema_of(parsers.record({"quota": quota}))
        self.actions = [
            reading("/quotas", self._list),
            asking("/quotas/tenant", partial(_own, "tenant")),
            asking("/quotas/project", partial(_own, "project")),
            reading(one, self._show),
            reading(f"{one}/default", self._show_defaults),
            reading(f"{one}/details", self._show_details),
            Action("PUT", one, self._update, rule="update_quota", default=rules.ADMIN, body=body),
            Action("DELETE", one, self._delete, rule="delete_quota", default=rules.ADMIN),
        ]

    def _limits(self, *where: sa.ColumnElement[bool]) -> dict[str, dict[str, int]]:
        """By project, for those that have any limit of their own."""
        query = sa.select(quotas).where(quotas.c.resource.in_(self._defaults), *where)
        limits: dict[str, dict[str, int]] = {}
        for row in self._engine.select(query):
            limits.setdefault(row.project_id, dict(self._defaults))[row.resource] = row.maximum
        return limits

    def _list(self, context: RequestContext, body: Any) -> dict[str, Any]:
        found = self._limits().items()
        return {"quotas": [{"project_id": p, "tenant_id": p, **limits} for p, limits in found]}

    def _show(self, context: RequestContext, body: Any, project_id: str) -> dict[str, Any]:
        found = self._limits(quotas.c.project_id == _checked(project_id))
        return {"quota": found.get(project_id, self._defaults)}

    def _show_defaults(self, context: RequestContext, body: Any, project_id: str) -> dict[str, Any]:
        return {"quota": self._defaults}

    def _show_details(self, context: RequestContext, body: Any, project_id: str) -> dict[str, Any]:
        limits = self._show(context, body, project_id)["quota"]
        used = self._engine.read(
            lambda tx: {k: self._usage(tx.connection, k, project_id) for k in limits}
        )
        return {"quota": {k: {"limit": limits[k], "used": used[k], "reserved": 0} for k in limits}}

    def _update(self, context: RequestContext, body: Any, project_id: str) -> dict[str, Any]:
        if not isinstance(body, dict) or not isinstance(body.get("quota"), dict):
            raise HTTPBadRequest('The body must be {"quota": {...}}.')
        sent = dict(body["quota"])
        forced = parse_value("force", parsers.boolean, sent.pop("force", False))
        # Older clients ask for the check, which is now always made.
        sent.pop("check_limit", None)
        if unknown := [name for name in sent if name not in self._defaults]:
            raise HTTPBadRequest(
                f"Unrecognized attribute(s) {unknown[0]!r}; the quotas are "
                f"{', '.join(self._defaults)}."
            )
        limits = {kind: parse_value(kind, _LIMIT, value) for kind, value in sent.items()}
        own = quotas.c.project_id == _checked(project_id)

        def work(write: Write) -> None:
            forget_room(write.connection, project_id, limits)
            for kind, maximum in limits.items():
                used = self._usage(write.connection, kind, project_id)
                if 0 <= maximum < used and not forced:
                    raise HTTPBadRequest(
                        f"The quota of {kind} cannot be below the {used} in use, unless force "
                        "is true."
                    )
            write.connection.execute(quotas.delete().where(own, quotas.c.resource.in_(limits)))
            rows = [
                {"project_id": project_id, "resource": k, "maximum": n} for k, n in limits.items()
            ]
            if rows:
                write.connection.execute(quotas.insert(), rows)

        self._engine.write(context, work)
        return self._show(context, None, project_id)

    def _delete(self, context: RequestContext, body: Any, project_id: str) -> None:
        own = quotas.c.project_id == _checked(project_id)

        def work(write: Write) -> int:
            # It may also have limits for a service that is turned off now.
            names = write.connection.scalars(sa.select(quotas.c.resource).where(own))
            forget_room(write.connection, project_id, {*self._defaults, *names})
            return write.connection.execute(quotas.delete().where(own)).rowcount

        if not self._engine.write(context, work):
            raise NotFound(
                f"Project {project_id} has no quota of its own.", error_type="TenantQuotaNotFound"
            )


def _own(word: str, context: RequestContext, body: Any) -> dict[str, Any]:
    """Tells a client which project it is in."""
    if not context.project_id:
        raise BadRequest("The token is of no project.", error_type="QuotaMissingTenant")
    return {word: {f"{word}_id": context.project_id}}


def _checked(project_id: str) -> str:
    return parse_value("project_id", parsers.text(), project_id)
