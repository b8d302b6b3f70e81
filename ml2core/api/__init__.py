"""All that a server's driver imports. The names in `__all__` keep working in later releases."""

from . import commands, constants, datapath, parsers, placement, rules
from .agent_driver import AgentMechanismDriverBase, SimpleAgentMechanismDriverBase
from .attributes import ATTR_NOT_SPECIFIED, Attribute
from .bus import Bus, Listener, Producer, RpcMethod
from .contexts import (
    HostContext,
    NetworkContext,
    PortContext,
    RequestContext,
    ResourceContext,
    ResourceDict,
    Segment,
    SubnetContext,
)
from .core import ActivePort, Core, Filters, IdPool
from .driver import Driver
from .errors import (
    ApiError,
    BadRequest,
    ConfigError,
    Conflict,
    ExtensionDriverError,
    FlatNetworkInUse,
    InUse,
    InvalidInput,
    MechanismDriverError,
    NoNetworkAvailable,
    NotAuthorized,
    NotFound,
    PermanentFailure,
    SegmentInUse,
    ServiceUnavailable,
    TunnelIdInUse,
    TypeDriverError,
    VlanIdInUse,
)
from .extension_driver import ExtensionDriver
from .firewall_driver import FirewallNotificationDriver
from .mechanism_driver import MechanismDriver
from .service_plugin import ServicePlugin
from .type_driver import PoolUsage, TypeDriver
from .workers import PeriodicWorker, Worker

__all__ = [
    "ATTR_NOT_SPECIFIED",
    "ActivePort",
    "AgentMechanismDriverBase",
    "ApiError",
    "Attribute",
    "BadRequest",
    "Bus",
    "ConfigError",
    "Conflict",
    "Core",
    "Driver",
    "ExtensionDriver",
    "ExtensionDriverError",
    "Filters",
    "FirewallNotificationDriver",
    "FlatNetworkInUse",
    "HostContext",
    "IdPool",
    "InUse",
    "InvalidInput",
    "Listener",
    "MechanismDriver",
    "MechanismDriverError",
    "NetworkContext",
    "NoNetworkAvailable",
    "NotAuthorized",
    "NotFound",
    "PeriodicWorker",
    "PermanentFailure",
    "PoolUsage",
    "PortContext",
    "Producer",
    "RequestContext",
    "ResourceContext",
    "ResourceDict",
    "RpcMethod",
    "Segment",
    "SegmentInUse",
    "ServicePlugin",
    "ServiceUnavailable",
    "SimpleAgentMechanismDriverBase",
    "SubnetContext",
    "TunnelIdInUse",
    "TypeDriver",
    "TypeDriverError",
    "VlanIdInUse",
    "Worker",
    "commands",
    "constants",
    "datapath",
    "parsers",
    "placement",
    "rules",
]
