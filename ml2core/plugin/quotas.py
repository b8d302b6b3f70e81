"""How many resources of each kind a project may have."""

from collections import Counter
from collections.abc import Sequence
from functools import partial
from typing import Any

import sqlalchemy as sa

from ml2core.api import BadRequest, Conflict, NotFound, RequestContext, parsers, rules
from ml2core.config.authentication import authenticates
from ml2core.config.options import DEFAULT_QUOTAS
from ml2core.db.locks import QUOTAS
from ml2core.db.tables import quotas

from .plugin import Plugin
from .resource import Action, Request
from .validation import HTTPBadRequest, parse_value
from .write import Write

_UNLIMITED = -1
_LIMITS = sa.select(quotas.c.project_id, quotas.c.maximum).where(
    quotas.c.project_id.in_(sa.bindparam("projects", expanding=True)),
    quotas.c.resource == sa.bindparam("kind"),
)


class Quotas:
    """Usage is counted, under a lock, when it matters; so there is no tally that could drift."""

    def __init__(self, plugin: Plugin) -> None:
        """Call it once the plugin has all its resources."""
        self._plugin = plugin
        self._defaults = {
            name: self._default(name)
            for name, resource in plugin.resources.items()
            if "project_id" in resource.table.c and "{" not in (resource.path or "")
        }
        if "router" in self._defaults:
            self._defaults["router_route"] = self._default("router_route")
        plugin.admissions.append(self._admit)
        plugin.aliases["quotas"] = "Limits on what a project may create"
        plugin.aliases["quota_details"] = "How much of its quotas a project has used"
        plugin.aliases["quota-check-limit"] = "Refusing a limit that is below the usage"
        plugin.aliases["quota-check-limit-default"] = "Doing so unless the request has `force`"
        plugin.rules |= {
            "get_quota": rules.READER,
            "get_quota_project": "@",
            "update_quota": rules.ADMIN,
            "delete_quota": rules.ADMIN,
        }
        one = "/quotas/{project_id}"
        plugin.actions += [
            Action("GET", "/quotas", self._list, rule="get_quota"),
            Action("GET", "/quotas/tenant", partial(_own, "tenant"), rule="get_quota_project"),
            Action("GET", "/quotas/project", partial(_own, "project"), rule="get_quota_project"),
            Action("GET", one, self._show, rule="get_quota"),
            Action("GET", f"{one}/default", self._show_defaults, rule="get_quota"),
            Action("GET", f"{one}/details", self._show_details, rule="get_quota"),
            Action("PUT", one, self._update, rule="update_quota"),
            Action("DELETE", one, self._delete, rule="delete_quota"),
        ]

    def _default(self, kind: str) -> int:
        options = self._plugin.conf.quotas
        if kind not in DEFAULT_QUOTAS:
            return int(options.default_quota)
        if (configured := options[f"quota_{kind}"]) is not None:
            return int(configured)
        return DEFAULT_QUOTAS[kind] if authenticates(self._plugin.conf) else _UNLIMITED

    def _admit(self, write: Write, kind: str, requests: Sequence[Request]) -> None:
        if kind not in self._defaults:
            return
        wanted = Counter(r.get("project_id") or write.context.project_id or "" for r in requests)
        rows = write.connection.execute(_LIMITS, {"projects": list(wanted), "kind": kind})
        limits = dict.fromkeys(wanted, self._defaults[kind])
        limits.update((row.project_id, row.maximum) for row in rows)
        # What belongs to no project, such as a router's gateway port, counts against none.
        limited = [project for project, limit in limits.items() if project and limit >= 0]
        for project in limited:
            if wanted[project] > limits[project]:
                used = self._usage(write.connection, kind, [project])[project]
                raise _over_quota(kind, used, limits[project])

        def check() -> None:
            write.tx.locks.take_names(QUOTAS, map(_lock_name, limited))
            owner = self._plugin.resources[kind].table.c.project_id
            # The limit is read again, since it may have been lowered meanwhile.
            own = sa.select(quotas.c.maximum).where(
                quotas.c.project_id == owner, quotas.c.resource == kind
            )
            limit = sa.func.coalesce(own.scalar_subquery(), self._defaults[kind])
            counts = sa.select(owner, sa.func.count(), limit).where(owner.in_(limited))
            for project, used, most in write.connection.execute(counts.group_by(owner)):
                if 0 <= most < used:
                    raise _over_quota(kind, used - wanted[project], most)

        # Last of all, so that a slow precommit hook does not hold up the project's other writes.
        if limited:
            write.tx.before_commit.append(check)

    def limit(self, write: Write, project_id: str, name: str) -> int:
        """For a quota that its service checks itself. A negative one is no limit."""
        own = write.connection.execute(_LIMITS, {"projects": [project_id], "kind": name}).first()
        return self._defaults[name] if own is None else int(own.maximum)

    def _usage(self, connection: sa.Connection, kind: str, projects: Sequence[str]) -> Counter[str]:
        if kind not in self._plugin.resources:
            return Counter()
        owner = self._plugin.resources[kind].table.c.project_id
        query = sa.select(owner, sa.func.count()).where(owner.in_(projects)).group_by(owner)
        return Counter({row[0]: row[1] for row in connection.execute(query)})

    def _limits(self, *where: sa.ColumnElement[bool]) -> dict[str, dict[str, int]]:
        """By project, for those that have any limit of their own."""
        query = sa.select(quotas).where(quotas.c.resource.in_(self._defaults), *where)
        limits: dict[str, dict[str, int]] = {}
        for row in self._plugin.read(lambda tx: tx.connection.execute(query).all()):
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
        used = self._plugin.read(
            lambda tx: {k: self._usage(tx.connection, k, [project_id])[project_id] for k in limits}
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
        limit = parsers.integer(_UNLIMITED, 2**31 - 1)
        limits = {kind: parse_value(kind, limit, value) for kind, value in sent.items()}
        own = quotas.c.project_id == _checked(project_id)

        def work(write: Write) -> None:
            write.tx.locks.take_names(QUOTAS, [_lock_name(project_id)])
            for kind, maximum in () if forced else limits.items():
                used = self._usage(write.connection, kind, [project_id])[project_id]
                if 0 <= maximum < used:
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

        self._plugin.write(context, work)
        return self._show(context, None, project_id)

    def _delete(self, context: RequestContext, body: Any, project_id: str) -> None:
        statement = quotas.delete().where(quotas.c.project_id == _checked(project_id))

        def work(write: Write) -> int:
            write.tx.locks.take_names(QUOTAS, [_lock_name(project_id)])
            return write.connection.execute(statement).rowcount

        if not self._plugin.write(context, work):
            raise NotFound(
                f"Project {project_id} has no quota of its own.", error_type="TenantQuotaNotFound"
            )


def _over_quota(kind: str, used: int, limit: int) -> Conflict:
    return Conflict(
        f"Quota exceeded for resources: ['{kind}']. The project has {used} and may have {limit}; "
        "delete some, or have the quota raised.",
        error_type="OverQuota",
    )


def _own(word: str, context: RequestContext, body: Any) -> dict[str, Any]:
    """Tells a client which project it is in."""
    if not context.project_id:
        raise BadRequest("The token is of no project.", error_type="QuotaMissingTenant")
    return {word: {f"{word}_id": context.project_id}}


def _checked(project_id: str) -> str:
    return parse_value("project_id", parsers.text(), project_id)


def _lock_name(project_id: str) -> str:
    return f"quota/{project_id}"[:255]
