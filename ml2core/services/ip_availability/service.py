"""The service that reports how full networks are, which needs no entry in `service_plugins`."""

import functools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from ipaddress import ip_network
from typing import Any

import sqlalchemy as sa
from prometheus_client.core import GaugeMetricFamily, Metric

from ml2core.api import (
    Action,
    Document,
    NotFound,
    RequestContext,
    ResourceDict,
    ServicePlugin,
    chunks,
    parsers,
    rules,
)

from . import usage

# Emptier subnets have no series, since a cloud may have a great many.
_NEARLY_FULL = 0.8
#: The query's parameters that narrow what is read, each with the network's attribute.
_FILTERS = {
    "network_id": "id",
    "network_name": "name",
    "project_id": "project_id",
    "tenant_id": "project_id",
}
_DETAILS = "ip_availability_details"
_COUNTS = (
    "total_ips_in_subnet",
    "total_ips_in_allocation_pool",
    "used_ips_in_subnet",
    "used_ips_in_allocation_pool",
)


class IpAvailabilityService(ServicePlugin):
    """How many addresses each network and subnet has, and how many are in use."""

    extension_aliases = {
        "network-ip-availability": "The addresses of each network and subnet, and those in use",
        "network-ip-availability-details": "The same for allocation pools and whole prefixes",
    }

    def get_api_actions(self) -> Sequence[Action]:
        path, rule = "network-ip-availabilities", "get_network_ip_availability"
        action = functools.partial(Action, "GET", rule=rule, default=rules.ADMIN_OR_SERVICE)
        return [
            action(path, self._list, query=(*_FILTERS, "ip_version")),
            action(path + "/{network_id}", self._show, query=("fields",)),
        ]

    def _list(self, context: RequestContext, body: Any, **query: list[str]) -> dict[str, Any]:
        columns = self.core.store.columns("network")
        where = [
            columns[attribute].in_(
                parsers.parse_value(name, parsers.list_of(parsers.text()), query[name])
            )
            for name, attribute in _FILTERS.items()
            if query[name]
        ]
        versions = {
            parsers.parse_value("ip_version", parsers.ip_version, each)
            for each in query["ip_version"]
        }
        return {"network_ip_availabilities": self._report(context, where, versions)}

    def _show(
        self, context: RequestContext, body: Any, network_id: str, fields: list[str]
    ) -> dict[str, Any]:
        parsers.parse_value("network_id", parsers.text(), network_id)
        found = self._report(context, [self.core.store.columns("network")["id"] == network_id])
        if not found:
            raise NotFound(
                f"Network {network_id} could not be found.", error_type="NetworkNotFound"
            )
        shown = {name: value for name, value in found[0].items() if not fields or name in fields}
        return {"network_ip_availability": shown}

    def _report(
        self,
        context: RequestContext,
        where: Sequence[sa.ColumnElement[bool]],
        versions: set[int] | None = None,
    ) -> list[ResourceDict]:
        """Three statements, for any number of networks."""
        store = self.core.store
        network, subnet = store.columns("network"), store.columns("subnet")
        chosen = sa.select(network["id"]).where(store.visible("network", context), *where)
        own = [subnet["network_id"].in_(chosen)]
        if versions:
            own.append(subnet["ip_version"].in_(versions))
        addresses, subnets = usage.taken(self.core, *own), defaultdict(list)
        for each in sorted(store.find("subnet", *own), key=lambda each: each["id"]):
            subnets[each["network_id"]].append(_of_subnet(each, addresses.get(each["id"], ())))
        named = chosen.add_columns(network["name"], network["project_id"]).order_by(network["id"])
        return [
            _of_network(row.id, row.name, row.project_id, subnets[row.id])
            for row in store.select(named)
            if subnets[row.id] or not versions
        ]

    def get_metrics(self) -> Iterator[Metric]:
        store, ips = self.core.store, self.core.fixed_ips.c
        counting = sa.select(ips.subnet_id, sa.func.count()).group_by(ips.subnet_id)
        counts = dict(store.select(counting))
        gauge = GaugeMetricFamily(
            "ml2_subnet_used_ratio",
            f"The share of a subnet's allocation pools that is taken, from {_NEARLY_FULL} on.",
            labels=("network_id", "subnet_id"),
        )
        # A count includes addresses outside the pools, so those of the fullest are read.
        suspects = [
            subnet
            for subnet in store.get("subnet", counts).values()
            if 0 < _NEARLY_FULL * usage.pools_size(subnet) <= counts[subnet["id"]]
        ]
        for some in chunks(suspects):
            ids = [subnet["id"] for subnet in some]
            addresses = usage.taken(self.core, ips.subnet_id.in_(ids))
            for subnet in some:
                used = usage.count_in_pools(subnet, addresses.get(subnet["id"], ()))
                if (ratio := used / usage.pools_size(subnet)) >= _NEARLY_FULL:
                    gauge.add_metric((subnet["network_id"], subnet["id"]), ratio)
        yield gauge


def _of_subnet(subnet: Document, addresses: Sequence[str]) -> ResourceDict:
    size, in_pools = ip_network(subnet["cidr"]).num_addresses, usage.pools_size(subnet)
    # Less the network's own address and the broadcast one.
    hosts = max(size - 2, 0) if subnet["ip_version"] == 4 else size
    counts = hosts, in_pools, len(addresses), usage.count_in_pools(subnet, addresses)
    return {
        "subnet_id": subnet["id"],
        "subnet_name": subnet["name"],
        "cidr": subnet["cidr"],
        "ip_version": subnet["ip_version"],
        "total_ips": in_pools or size,
        "used_ips": len(addresses),
        _DETAILS: dict(zip(_COUNTS, counts, strict=True)),
    }


def _of_network(id: str, name: str, project_id: str, subnets: list[ResourceDict]) -> ResourceDict:
    return {
        "network_id": id,
        "network_name": name,
        "project_id": project_id,
        "tenant_id": project_id,
        "total_ips": sum(each["total_ips"] for each in subnets),
        "used_ips": sum(each["used_ips"] for each in subnets),
        "subnet_ip_availability": subnets,
        _DETAILS: {key: sum(each[_DETAILS][key] for each in subnets) for key in _COUNTS},
    }
