"""Send groups to whatever enforces them, and receive its reports."""

from collections.abc import Iterable, Sequence
from typing import Any

import msgspec

from ml2core.api import (
    Change,
    Core,
    Filters,
    FirewallNotificationDriver,
    Recipient,
    RequestContext,
    ResourceDict,
    Write,
)
from ml2core.rpc import as_service, checked

from . import base, groups, rules


class _Report(msgspec.Struct):
    id: str
    generation: int
    port_id: str
    loaded: bool


class Enforcement:
    def __init__(self, core: Core) -> None:
        self._core = core

    def describe(self, ids: Iterable[str]) -> list[ResourceDict]:
        """The groups that exist, each with its rules in order."""
        store = self._core.store
        found = store.get(base.GROUP, ids)
        while True:
            keys = groups.POLICY_KEYS.values()
            used = {group[key] for group in found.values() for key in keys if group[key]}
            lists = {i: p["firewall_rules"] for i, p in store.get(base.POLICY, used).items()}
            read = store.get(base.RULE, (i for each in lists.values() for i in each))
            # These reads share no snapshot, but any change between them renews the group.
            before, found = found, store.get(base.GROUP, found)
            if found == before:
                break
        brief = {i: {key: rule[key] for key in ("id", *rules.MATCH)} for i, rule in read.items()}
        return [
            store.show(base.GROUP, group)
            | {"generation": group["_generation"], "loaded": group["_loaded"]}
            | {
                f"{direction}_rule_list": [brief[each] for each in lists.get(group[key], ())]
                for direction, key in groups.POLICY_KEYS.items()
            }
            for group in found.values()
        ]

    def pull(self, _: str, group_id: str, context: RequestContext) -> Any:
        return next(iter(self.bulk_pull(_, {"id": [group_id]}, context)), None)

    def bulk_pull(self, _: str, filters: Filters, context: RequestContext) -> list[Any]:
        from ml2core.rpc.callbacks import FirewallGroup

        ids = (group["id"] for group in self._core.get_resources(context, base.GROUP, filters))
        return list(map(FirewallGroup.from_document, self.describe(ids)))

    def report_firewall_ports(self, context: RequestContext, ports: Any, **_: Any) -> None:
        reports: list[_Report] = checked("ports", ports, list[_Report])

        def work(write: Write) -> None:
            found = write.lock(base.GROUP, (r.id for r in reports))
            for report in reports:
                group = found.get(report.id)
                if group and group["_generation"] == report.generation:
                    loaded = group["_loaded"] | {report.port_id: report.loaded}
                    found[report.id] = groups.with_status(group | {"_loaded": loaded})
            # As in Neutron, a change of status is no new revision.
            for group in found.values():
                write.amend(base.GROUP, group)

        self._core.store.write(as_service(context), work)


class Notifications(Recipient):
    """Has the journal call one notification driver, until it succeeds."""

    def __init__(self, name: str, driver: FirewallNotificationDriver, source: Enforcement) -> None:
        self.name, self._driver, self._source = f"firewall-{name}", driver, source

    def wants(self, change: Change) -> bool:
        return change.kind == base.GROUP and not change.derived

    def deliver(self, changes: Sequence[Change]) -> None:
        for change in changes:
            # A group that has been deleted meanwhile has no ports, and so no rules to enforce.
            lists: ResourceDict = {"ingress_rule_list": [], "egress_rule_list": []}
            gone = change.current | lists | {"ports": [], "generation": 0, "loaded": {}}
            group = next(iter(self._source.describe([change.current["id"]])), gone)
            getattr(self._driver, f"{change.operation}_firewall_group")(change.context, group)
