"""All that a server's driver imports. The names in `__all__` keep working in later releases."""

from . import commands, constants, datapath, parsers, placement, rules, stored
from .agent_driver import AgentMechanismDriverBase, SimpleAgentMechanismDriverBase
from .attributes import ATTR_NOT_SPECIFIED, Attribute
from .batches import chunks
from .bus import Bus, Listener, Producer, RpcMethod, Subscriber
from .changes import BadChange, Change, Recipient
from .contexts import (
    ActivePort,
    HostContext,
    NetworkContext,
    PortContext,
    RequestContext,
    ResourceContext,
    ResourceDict,
    SubnetContext,
)
from .core import Core, Filters, IdPool
from .dataplane import Dataplane
from .driver import Driver
from .errors import (
    ApiError,
    BadRequest,
    ConfigError,
    Conflict,
    ExtensionDriverError,
    FlatNetworkInUse,
    HTTPBadRequest,
    InUse,
    InvalidInput,
    MechanismDriverError,
    NoNetworkAvailable,
    NotAuthorized,
    NotFound,
    PermanentFailure,
    Prerequisite,
    SegmentInUse,
    ServiceUnavailable,
    TunnelIdInUse,
    TypeDriverError,
    VlanIdInUse,
)
from .extension_driver import ExtensionDriver
from .feeds import FOLLOWS_FEEDS, Feed
from .firewall_driver import FirewallNotificationDriver
from .mechanism_driver import MechanismDriver
from .resources import (
    STANDARD_ATTRIBUTES,
    Action,
    FilterClause,
    Index,
    Reference,
    Resource,
    ResourceExtension,
)
from .router_placement import RouterPlacement
from .service_plugin import ServicePlugin
from .shapes import BindingLevel, Network, Port, Segment, Subnet
from .type_driver import PoolUsage, TypeDriver
from .workers import PeriodicWorker, ThreadWorker, Worker
from .writes import Document, Edit, Request, Store, Write

__all__ = [
    "ATTR_NOT_SPECIFIED",
    "FOLLOWS_FEEDS",
    "STANDARD_ATTRIBUTES",
    "Action",
    "ActivePort",
    "AgentMechanismDriverBase",
    "ApiError",
    "Attribute",
    "BadChange",
    "BadRequest",
    "BindingLevel",
    "Bus",
    "Change",
    "ConfigError",
    "Conflict",
    "Core",
    "Dataplane",
    "Document",
    "Driver",
    "Edit",
    "ExtensionDriver",
    "ExtensionDriverError",
    "Feed",
    "FilterClause",
    "Filters",
    "FirewallNotificationDriver",
    "FlatNetworkInUse",
    "HTTPBadRequest",
    "HostContext",
    "IdPool",
    "InUse",
    "Index",
    "InvalidInput",
    "Listener",
    "MechanismDriver",
    "MechanismDriverError",
    "Network",
    "NetworkContext",
    "NoNetworkAvailable",
    "NotAuthorized",
    "NotFound",
    "PeriodicWorker",
    "PermanentFailure",
    "PoolUsage",
    "Port",
    "PortContext",
    "Prerequisite",
    "Producer",
    "Recipient",
    "Reference",
    "Request",
    "RequestContext",
    "Resource",
    "ResourceContext",
    "ResourceDict",
    "ResourceExtension",
    "RouterPlacement",
    "RpcMethod",
    "Segment",
    "SegmentInUse",
    "ServicePlugin",
    "ServiceUnavailable",
    "SimpleAgentMechanismDriverBase",
    "Store",
    "Subnet",
    "SubnetContext",
    "Subscriber",
    "ThreadWorker",
    "TunnelIdInUse",
    "TypeDriver",
    "TypeDriverError",
    "VlanIdInUse",
    "Worker",
    "Write",
    "chunks",
    "commands",
    "constants",
    "datapath",
    "parsers",
    "placement",
    "rules",
    "stored",
]
