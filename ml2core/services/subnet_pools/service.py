"""The service plugin of subnet pools, which needs no entry in `service_plugins`."""

from collections.abc import Sequence

from ml2core.api import ResourceExtension, ServicePlugin

from .allocation import PooledSubnets
from .pools import Pools


class SubnetPoolService(ServicePlugin):
    """Subnet pools, which allocate prefixes."""

    def get_api_resources(self) -> Sequence[ResourceExtension]:
        return [Pools(), PooledSubnets()]
