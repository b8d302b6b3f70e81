"""The callback system's errors. They keep their class across the bus."""

from ml2core.api import Conflict, InvalidInput, NotFound


class InvalidResourceType(InvalidInput):
    """No class of this name is registered."""


class IncompatibleResourceVersion(InvalidInput):
    """The version is malformed, newer than the producer's, or too old to be produced."""


class ResourceNotFound(NotFound):
    pass


class CallbackNotFound(NotFound):
    pass


class CallbacksMaxLimitReached(Conflict):
    """The type already has a provider."""


class CallbackWrongResourceType(InvalidInput):
    """A provider returned an object of another type."""
