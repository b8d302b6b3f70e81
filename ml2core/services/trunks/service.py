"""The `trunk` service plugin."""

from collections.abc import Sequence
from pathlib import Path

from oslo_config import cfg

from ml2core.api import ResourceExtension, ServicePlugin

from .members import TrunkPorts
from .trunks import Trunks


class TrunkService(ServicePlugin):
    """Several ports on one device of a VM, told apart by VLAN tags."""

    extension_aliases = ("trunk",)
    migrations = Path(__file__).with_name("migrations")
    options = {
        "quotas": [
            cfg.IntOpt(
                "quota_trunk", help="A project's limit on trunks. Unset, it is default_quota."
            )
        ]
    }

    def get_api_resources(self) -> Sequence[ResourceExtension]:
        return [Trunks(), TrunkPorts()]
