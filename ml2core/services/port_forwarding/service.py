"""The `port_forwarding` service plugin."""

from collections.abc import Sequence
from pathlib import Path

from ml2core.api import ConfigError, ResourceExtension, ServicePlugin

from ..listed_rule import Listing
from . import guards
from .forwardings import Forwardings


class PortForwardingService(ServicePlugin):
    """Forwards ports of a floating IP to the VMs behind a router."""

    extension_aliases = {
        "floating-ip-port-forwarding": "Forwarding a floating IP's ports",
        "floating-ip-port-forwarding-description": "A description on a port forwarding",
        "floating-ip-port-forwarding-port-ranges": "Forwarding a range of ports",
        "expose-port-forwarding-in-fip": "A floating IP lists its port forwardings",
        "floating-ip-port-forwarding-detail": "That list has each one's id and port",
    }
    migrations = Path(__file__).with_name("migrations")

    def get_api_resources(self) -> Sequence[ResourceExtension]:
        if not self.core.get_service_plugin("router"):
            raise ConfigError("[DEFAULT] service_plugins: port_forwarding needs router too; add it")
        forwardings = Forwardings()
        return [forwardings, Listing(forwardings), guards.FloatingIps(), guards.Ports()]
