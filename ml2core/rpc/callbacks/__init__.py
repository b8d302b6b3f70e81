"""Agents pull a versioned resource when they first need it, and the server pushes its changes."""

from ..errors import (
    CallbackNotFound,
    CallbacksMaxLimitReached,
    CallbackWrongResourceType,
    IncompatibleResourceVersion,
    InvalidResourceType,
    ResourceNotFound,
)
from . import events, resources
from .cache import ResourceCache
from .consumer import ConsumerCallback, ConsumerRegistry
from .events import CREATED, DELETED, UPDATED
from .objects import (
    FirewallGroup,
    JsonField,
    Network,
    Port,
    QosPolicy,
    Resource,
    SecurityGroup,
    Subnet,
)
from .producer import ProducerRegistry

__all__ = [
    "CREATED",
    "DELETED",
    "UPDATED",
    "CallbackNotFound",
    "CallbackWrongResourceType",
    "CallbacksMaxLimitReached",
    "ConsumerCallback",
    "ConsumerRegistry",
    "FirewallGroup",
    "IncompatibleResourceVersion",
    "InvalidResourceType",
    "JsonField",
    "Network",
    "Port",
    "ProducerRegistry",
    "QosPolicy",
    "Resource",
    "ResourceCache",
    "ResourceNotFound",
    "SecurityGroup",
    "Subnet",
    "events",
    "resources",
]
