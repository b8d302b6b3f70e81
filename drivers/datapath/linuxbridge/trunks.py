"""Give each subport of a trunk its device: a VLAN device on its parent's."""

from collections.abc import Collection, Iterator, Mapping

from ml2core.api.datapath import Port, is_tap_name

from .links import Link, Step


def subport_steps(ports: Collection[Port], links: Mapping[str, Link]) -> Iterator[Step]:
    """A new device is down, and so passes nothing until it is wired like any other port's."""
    wanted = {port.device: port for port in ports if port.parent_device in links}
    kept = set()
    for name, link in links.items():
        if link.kind == "vlan" and is_tap_name(name):
            port = wanted.get(name)
            if port and (link.parent, link.settings["id"]) == (port.parent_device, port.vlan):
                kept.add(name)
            else:
                yield ["link", "delete", "dev", name], ()
    for name, port in wanted.items():
        if name not in kept:
            recipe = ["link", port.parent_device, "type", "vlan", "id", port.vlan]
            yield ["link", "add", "name", name, *recipe], [port.id]
