"""A floating IP and a gateway each have a `qos_policy_id`, which the qos service looks after."""

from ml2core.api import Core, HTTPBadRequest, Request, parsers

KEY = "qos_policy_id"

parse = parsers.optional(parsers.identifier)


def check_offered(core: Core, request: Request) -> None:
    """Clients send null when they want no policy, whether the server has QoS or not."""
    if request.get(KEY) and core.get_service_plugin("qos") is None:
        raise HTTPBadRequest(
            f"Invalid input for {KEY}. Reason: this server has no QoS. An admin must add qos to "
            "service_plugins."
        )
