"""Find, show and store a port's bindings. Each is a document, as `stored.bindings_of` has it."""

from ml2core.api import ApiError, BadRequest, Document, NotFound, Write, constants, stored

HOST = "binding:host_id"
VNIC_TYPE = "binding:vnic_type"
PROFILE = "binding:profile"
_VIF_TYPE = "binding:vif_type"
_VIF_DETAILS = "binding:vif_details"
#: In a port whose active binding was deleted. Any other port has one, if only with no host.
DELETED = "_binding_deleted"

_OWNERS = ("compute:", "manila:")


def check_owner(port: Document) -> None:
    if not port["device_owner"].startswith(_OWNERS):
        raise BadRequest(
            f"Port {port['id']} has no bindings to manage, since its device_owner begins with "
            f"neither {' nor '.join(_OWNERS)}. Set its binding:host_id instead."
        )


def has_active(port: Document) -> bool:
    return bool(port[HOST]) or not port.get(DELETED)


def by_host(port: Document) -> dict[str, Document]:
    """The active binding comes first."""
    every = stored.bindings_of(port)
    return {each[HOST]: each for each in (every if has_active(port) else every[1:])}


def on_host(port: Document, host: str) -> Document:
    if binding := by_host(port).get(host):
        return binding
    raise NotFound(
        f"Binding for port {port['id']} for host {host} could not be found.",
        error_type="PortBindingNotFound",
    )


def inactive_but(port: Document, host: str) -> list[Document]:
    return [each for each in stored.bindings_of(port)[1:] if each[HOST] != host]


def is_bound(binding: Document) -> bool:
    return binding[_VIF_TYPE] not in constants.UNBOUND_VIF_TYPES


def check_bound(port: Document, binding: Document) -> None:
    if not is_bound(binding):
        reasons = "; ".join(f"{each['driver']}: {each['reason']}" for each in binding["_declined"])
        raise ApiError(
            f"No driver could bind port {port['id']} on host {binding[HOST]}. "
            f"{reasons or 'None of those in [ml2] mechanism_drivers binds ports'}.",
            error_type="PortBindingError",
        )


def asked_for(binding: Document) -> Document:
    """What the client chose, with no driver's answer."""
    chosen = {key: binding[key] for key in (HOST, VNIC_TYPE, PROFILE)}
    return chosen | {_VIF_TYPE: constants.VIF_TYPE_UNBOUND, _VIF_DETAILS: {}}


def show(port: Document, binding: Document) -> Document:
    return {
        "host": binding[HOST],
        "vif_type": binding[_VIF_TYPE],
        "vnic_type": binding[VNIC_TYPE],
        "status": "ACTIVE" if binding[HOST] == port[HOST] else "INACTIVE",
        "profile": binding[PROFILE],
        "vif_details": binding[_VIF_DETAILS],
    }


def store_inactive(write: Write, port: Document, inactive: list[Document]) -> None:
    """As in Neutron, no driver's hook is called for an inactive binding."""
    active = stored.bindings_of(port)[0]
    write.replace("port", [stored.with_bindings(port, [active, *inactive])], derived=True)


def make_active(write: Write, port: Document, binding: Document) -> None:
    """Drivers get the old binding's end and then the new binding, as in any other move."""
    host, port_id = binding[HOST], port["id"]
    inactive = inactive_but(port, host)
    if port[HOST] not in ("", host):
        inactive.append(asked_for(port))
    write.replace("port", [stored.with_host(port, port[HOST])])
    port = stored.with_bindings(write.get_one("port", port_id), [binding, *inactive])
    port.pop(DELETED, None)
    write.replace("port", [port])
    # Its agent has wired it already, and until it is ACTIVE other hosts do not know where it is.
    if binding.get("status") == constants.PORT_STATUS_ACTIVE:
        port = write.get_one("port", port_id)
        write.replace("port", [stored.without_block(port, constants.L2_AGENT_ENTITY)])
