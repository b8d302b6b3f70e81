"""Add subnet pools to a server."""

import functools

from ml2core.plugin.ml2 import Ml2Plugin

from . import allocation
from .pools import Pools


def attach(plugin: Ml2Plugin) -> None:
    plugin.add_resource(pools := Pools(plugin))
    plugin.subnets.add_attributes("subnet pools", allocation.ATTRIBUTES)
    plugin.subnets.prefix_sources.append(functools.partial(allocation.fill_requests, pools))
    plugin.preparers["subnet"].append(allocation.take_back)
