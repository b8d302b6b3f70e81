"""A namespace for each network, with a proxy in it, plugged into OVN's bridge."""

import logging
import shutil
from collections.abc import Mapping

from oslo_config import cfg

from ml2core.api.commands import Commands
from ml2core.api.datapath import tap_name

from ..hosting import StateFolder, Troubles
from ..metadata.proxies import Proxies
from ..namespace import Namespace
from .networks import LocalPort, link_local

LOG = logging.getLogger(__name__)

_DEVICE = "metadata"


class Switch:
    """The host's Open vSwitch, which ovn-controller programs."""

    def __init__(self, conf: cfg.ConfigOpts, commands: Commands) -> None:
        remote = conf.ovs.ovsdb_connection
        self._commands = commands
        self._vsctl = ("ovs-vsctl", "--no-wait", *([f"--db={remote}"] if remote else []))

    def settings(self) -> dict[str, str]:
        """Those of ovn-controller, such as system-id."""
        words = ("--format=json", "--columns=external_ids", "list", "Open_vSwitch")
        [[[_, pairs]]] = self._commands.json(*self._vsctl, *words)["data"]
        return dict(pairs)

    def plug(self, bridge: str, device: str, port: LocalPort) -> None:
        label = ("set", "Interface", device, f"external_ids:iface-id={port.id}")
        self._commands.run(*self._vsctl, "--may-exist", "add-port", bridge, device, "--", *label)

    def unplug(self, device: str) -> None:
        self._commands.run(*self._vsctl, "--if-exists", "del-port", device)


class Namespaces:
    def __init__(self, conf: cfg.ConfigOpts, commands: Commands, switch: Switch) -> None:
        self.state = StateFolder(conf, "ovn-metadata")
        self._commands, self._switch = commands, switch
        self._proxies = Proxies(conf)
        self._troubles = Troubles(LOG, "Cannot serve network %s, and will try again: %s")
        self._served: dict[str, LocalPort] = {}

    def converge(self, ports: Mapping[str, LocalPort], repair: bool) -> bool:
        """Return whether all went well. `repair` also checks what should not have changed."""
        for network_id in (self.state.ids() | self._troubles.reasons.keys()) - ports.keys():
            with self._troubles.noting(network_id):
                self._remove(network_id)
        for network_id, port in ports.items():
            if repair or self._served.get(network_id) != port:
                self._served.pop(network_id, None)
                with self._troubles.noting(network_id):
                    self._serve(network_id, port)
                    self._served[network_id] = port
        return not self._troubles.reasons

    def _namespace(self, network_id: str) -> Namespace:
        """It has the name that Neutron's agent gives it. That one's device is called tap..."""
        return Namespace(self._commands, f"ovnmeta-{network_id}", (_DEVICE, "tap"))

    def _serve(self, network_id: str, port: LocalPort) -> None:
        namespace, folder = self._namespace(network_id), self.state.path / network_id
        outer = tap_name(network_id)
        device = (namespace.devices() or {}).get(_DEVICE)
        if not device:
            self._remove(network_id)
        folder.mkdir(parents=True, exist_ok=True)
        if not device:
            namespace.create()
            device = namespace.plug(network_id, _DEVICE, port.mac)
        # A switch in user space gets a copy of each frame, and the host must ignore its own.
        deaf = (f"net.ipv4.conf.{outer}.rp_filter=1", f"net.ipv6.conf.{outer}.disable_ipv6=1")
        self._commands.run("sysctl", "--ignore", "--write", *deaf)
        self._commands.run("ip", "link", "set", "dev", outer, "mtu", port.mtu, "arp", "off", "up")
        # Every host has these addresses, and none is a router's client.
        namespace.tune({0: [f"ipv6/conf/{_DEVICE}/accept_{each}" for each in ("dad", "ra")]})
        namespace.configure(device, port.mac, port.mtu, port.addresses)
        _introduce_guests(namespace, port)
        self._proxies.converge(namespace.commands, folder, {_DEVICE: network_id})
        self._switch.plug(self._switch.settings().get("ovn-bridge", "br-int"), outer, port)

    def _remove(self, network_id: str) -> None:
        namespace, folder = self._namespace(network_id), self.state.path / network_id
        self._served.pop(network_id, None)
        self._proxies.remove(namespace.commands, folder)
        # The second is the one that Neutron's agent may have left.
        for device in (tap_name(network_id), f"tap{network_id[:10]}0"):
            self._switch.unplug(device)
        namespace.remove()
        shutil.rmtree(folder, ignore_errors=True)


def _introduce_guests(namespace: Namespace, port: LocalPort) -> None:
    """OVN 23.03 drops a guest's answer when the proxy asks who has its link-local address."""
    fixed = ("dev", _DEVICE, "nud", "permanent")
    known = (("neigh", "replace", link_local(m), "lladdr", m, *fixed) for m in port.guest_macs)
    # These fail on a kernel without IPv6, which must not stop the service over IPv4.
    namespace.commands.batch("ip", [("neigh", "flush", *fixed), *known])
