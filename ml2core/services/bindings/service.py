"""The service plugin of `binding-extended`, which needs no entry in `service_plugins`."""

from collections.abc import Sequence

from ml2core.api import Recipient, ResourceExtension, ServicePlugin

from .activations import Activations
from .routes import PortBindings


class BindingService(ServicePlugin):
    """A port's further bindings, for live migration."""

    def get_api_resources(self) -> Sequence[ResourceExtension]:
        return [PortBindings()]

    def get_recipients(self) -> Sequence[Recipient]:
        return [Activations(self.core)]
