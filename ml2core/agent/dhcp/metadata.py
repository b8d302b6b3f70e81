"""Who serves a subnet's metadata: its router, or this agent."""

from ipaddress import ip_network

from oslo_config import cfg

from ml2core.api.datapath import Address, Prefix

from .network import Network, Subnet


class Metadata:
    def __init__(self, conf: cfg.ConfigOpts) -> None:
        self._destination = ip_network(conf.metadata_ipv4_address)
        self._always: bool = conf.force_metadata
        self._if_isolated: bool = conf.enable_isolated_metadata

    def is_ours(self, network: Network) -> bool:
        return any(self._serves(network, subnet) for subnet in network.subnets.values())

    def routes(self, network: Network) -> dict[str, dict[Prefix, Address]]:
        """By subnet. A default route would not do: guests may take the address to be on-link."""
        found: dict[str, dict[Prefix, Address]] = {}
        for subnet, own in network.served(network.ports[network.port_id]):
            via = own if self._serves(network, subnet) else _router(network, subnet)
            if via and via.version == 4:
                found[subnet.id] = {self._destination: via}
        return found

    def _serves(self, network: Network, subnet: Subnet) -> bool:
        return self._always or (self._if_isolated and not _router(network, subnet))


def _router(network: Network, subnet: Subnet) -> Address | None:
    """The subnet's gateway, if one of the cloud's routers has it."""
    for port in network.ports.values():
        if port.is_router_interface and (subnet.id, subnet.gateway) in port.addresses:
            return subnet.gateway
    return None
