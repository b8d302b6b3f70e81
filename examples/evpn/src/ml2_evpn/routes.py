"""What the agent and the driver share."""

from typing import NamedTuple

from ml2core.rpc.l2pop import PortInfo

AGENT_TYPE = "EVPN agent"


class Route(NamedTuple):
    """An address behind a tunnel endpoint. With `FLOODING_ENTRY`, the endpoint wants broadcasts."""

    vni: int
    endpoint: str
    entry: PortInfo
