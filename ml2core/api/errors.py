"""The errors that drivers raise and clients see."""

import contextlib
from collections.abc import Mapping


class ConfigError(Exception):
    """The process cannot start as configured. The message names the cause and the fix."""


class PermanentFailure(Exception):
    """Raised by a postcommit hook when trying again cannot help: the call is parked."""


class ApiError(Exception):
    """An error that reaches the client as it is, with `status` as the HTTP status.

    Clients match on the error's type, which is the class's name unless `error_type` is given.
    The text is the first argument, or the keyword `message` or `error_message`. As in Neutron, a
    subclass may instead have a `message` with %(name)s placeholders, which the keywords fill.
    """

    status = 500
    message = ""
    default_message = "The request failed."
    #: Further HTTP headers of the reply.
    headers: Mapping[str, str] = {}

    def __init__(
        self, message: str = "", /, *, error_type: str | None = None, **values: object
    ) -> None:
        if not message and "%(" in self.message:
            # A slip in the text must not turn the error into another.
            with contextlib.suppress(KeyError, TypeError, ValueError):
                message = self.message % values
        given = message or values.get("message") or values.get("error_message")
        self.message = str(given or self.message or self.default_message)
        self.error_type = error_type or type(self).__name__
        super().__init__(self.message)


class BadRequest(ApiError):
    status = 400


class HTTPBadRequest(BadRequest):
    """A request that is malformed, whatever the state of the database."""


class InvalidInput(BadRequest):
    """A well-formed request with a value that cannot be used."""


class NotAuthorized(ApiError):
    status = 403


class NotFound(ApiError):
    status = 404


class Conflict(ApiError):
    status = 409


class InUse(Conflict):
    """Something else is using what the request wants to take or to remove."""


class Prerequisite(Conflict):
    """Raised in a write that first needs something done outside the database.

    The write is rolled back, and runs again inside `with step:`. Where it cannot be repeated, as
    in a driver's own transaction, the client gets the message.
    """

    def __init__(self, message: str, step: contextlib.AbstractContextManager[object]) -> None:
        super().__init__(message, error_type="Conflict")
        self.step = step


class SegmentInUse(InUse):
    default_message = "The segment is in use."


class VlanIdInUse(SegmentInUse):
    pass


class TunnelIdInUse(SegmentInUse):
    pass


class FlatNetworkInUse(SegmentInUse):
    pass


class ServiceUnavailable(ApiError):
    status = 503


class NoNetworkAvailable(ServiceUnavailable):
    default_message = (
        "No segment is free. Delete a network, or widen the ranges in the [ml2_type_*] sections."
    )


class MechanismDriverError(ApiError):
    """A mechanism driver's hook raised something other than an `ApiError`."""


class ExtensionDriverError(ApiError):
    """An extension driver raised something other than an `ApiError`."""


class TypeDriverError(ApiError):
    """A type driver raised something other than an `ApiError`."""
