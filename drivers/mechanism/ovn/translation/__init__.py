"""From resources to the northbound rows that carry them. Nothing here reads or writes anything."""

from collections import defaultdict

from ..options import Settings
from ..resources import Resources
from ..rows import Key, Row
from . import groups
from .routers import Router
from .switches import Switches


def translate(resources: Resources, settings: Settings) -> dict[Key, Row]:
    """All but the chassis groups, which `gateways.py` chooses by what OVN has."""
    switches = Switches(resources, settings)
    rows = [*switches.rows(), *groups.rows(resources)]
    floating_ips = defaultdict(list)
    for floating in resources.floating_ips.values():
        floating_ips[floating["router_id"]].append(floating)
    for router_id, router in resources.routers.items():
        rows += Router(router, resources, settings).rows(floating_ips[router_id], switches.virtual)
    return {row.key: row for row in rows}
