"""The SR-IOV datapath, with GUIDs for MAC addresses and partitions for VLANs."""

from typing import Any

from oslo_config import cfg

from ml2core.api.commands import Commands

from ..sriov.datapath import CardDatapath
from ..sriov.options import physical_networks
from .adapter import Adapter


class InfiniBandDatapath(CardDatapath):
    options = {
        "eswitch": [
            cfg.ListOpt(
                "physical_interface_mappings",
                default=[],
                help="PHYSICAL_NETWORK:DEVICE for each InfiniBand adapter's IPoIB device.",
            )
        ]
    }
    sections = ("eswitch",)
    agent_type = "Mellanox plugin agent"
    vif_types = ("ib_hostdev",)

    def __init__(self, conf: cfg.ConfigOpts, commands: Commands) -> None:
        super().__init__(conf, commands)
        networks = physical_networks(
            "[eswitch] physical_interface_mappings", conf.eswitch.physical_interface_mappings
        )
        self.cards = [Adapter(self.sysfs / name, networks[name], commands) for name in networks]

    def configurations(self) -> dict[str, Any]:
        return {"interface_mappings": {card.physical_network: card.name for card in self.cards}}
