"""The bus's errors. They keep their class on the way from a server to its caller."""

from ml2core import api
from ml2core.api import ApiError, Conflict, InvalidInput, NotFound, ServiceUnavailable

# For the errors whose classes only the server has.
_KINDS_BY_ENDING = (
    ("NotFound", NotFound),
    ("BadRequest", api.BadRequest),
    ("Unavailable", ServiceUnavailable),
)


class MessageTooLarge(ServiceUnavailable):
    """The broker is well, and refuses this one message."""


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


def rebuilt(name: str, message: str) -> ApiError:
    """The error that a server has raised, from the name of its class."""
    kind = globals().get(name) or getattr(api, name, None)
    if isinstance(kind, type) and issubclass(kind, ApiError):
        return kind(message)
    nearest = next((each for end, each in _KINDS_BY_ENDING if name.endswith(end)), ApiError)
    return nearest(message, error_type=name)
