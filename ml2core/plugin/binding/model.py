"""A port's binding as one value, and how it is stored in the port and shown in the API."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from typing import Any, Final, TypedDict

import msgspec
from msgspec.structs import replace

from ml2core.api import (
    Attribute,
    BindingLevel,
    Change,
    Document,
    Segment,
    constants,
    parsers,
    rules,
)

HOST: Final = "binding:host_id"
VNIC_TYPE: Final = "binding:vnic_type"
_PROFILE: Final = "binding:profile"
_VIF_TYPE: Final = "binding:vif_type"
_VIF_DETAILS: Final = "binding:vif_details"
# These two are stored, but the API does not show them.
LEVELS: Final = "_levels"
_DECLINED: Final = "_declined"
#: A list of the port's other bindings, each under the keys above. Most ports lack it.
INACTIVE: Final = "_inactive"

_for_services = functools.partial(
    Attribute, read_rule=rules.ADMIN_OR_SERVICE, write_rule=rules.ADMIN_OR_SERVICE
)

#: The port's attributes that show its binding.
ATTRIBUTES = (
    _for_services(HOST, lambda host: "" if host is None else parsers.text()(host), default=""),
    Attribute(VNIC_TYPE, parsers.one_of(*constants.VNIC_TYPES), default=constants.VNIC_NORMAL),
    _for_services(_PROFILE, parsers.json_object(constants.MAX_BINDING_JSON), default={}),
    _for_services(_VIF_TYPE, default=constants.VIF_TYPE_UNBOUND),
    _for_services(_VIF_DETAILS, default={}),
)


class Declined(TypedDict):
    """Why a driver did not bind a level."""

    driver: str
    level: int
    reason: str


class Binding(msgspec.Struct, frozen=True):
    """Where a client wants a port, and what the drivers made of that."""

    host: str
    vnic_type: str
    profile: dict[str, Any]

    vif_type: str = constants.VIF_TYPE_UNBOUND
    vif_details: dict[str, Any] = {}
    #: Top first. Empty unless it is bound.
    levels: list[BindingLevel] = []
    declined: list[Declined] = []

    @classmethod
    def of(cls, port: Mapping[str, Any]) -> Binding:
        """From a port's document. From what the API shows, it lacks `levels` and `declined`."""
        return cls(
            port[HOST],
            port[VNIC_TYPE],
            port[_PROFILE],
            port[_VIF_TYPE],
            port[_VIF_DETAILS],
            port.get(LEVELS, []),
            port.get(_DECLINED, []),
        )

    @classmethod
    def inactive_of(cls, port: Mapping[str, Any]) -> list[Binding]:
        """A port's other bindings, from its document."""
        return [cls.of(each) for each in port.get(INACTIVE, ())]

    @classmethod
    def every_of(cls, port: Mapping[str, Any]) -> list[Binding]:
        return [cls.of(port), *cls.inactive_of(port)]

    @classmethod
    def after(cls, change: Change) -> Binding:
        """As a change leaves it; for a delete, its last state."""
        return replace(cls.of(change.current), levels=change.levels)

    @classmethod
    def before(cls, change: Change) -> Binding | None:
        """As it was before an update, otherwise None."""
        if not change.original:
            return None
        return replace(cls.of(change.original), levels=change.original_levels)

    def shown(self) -> dict[str, Any]:
        """The port's attributes in the API."""
        return {
            HOST: self.host,
            VNIC_TYPE: self.vnic_type,
            _PROFILE: self.profile,
            _VIF_TYPE: self.vif_type,
            _VIF_DETAILS: self.vif_details,
        }

    def stored_in(self, port: Document) -> Document:
        """A copy of the port's document, with this binding."""
        return {**port, **self.shown(), LEVELS: self.levels, _DECLINED: self.declined}

    @property
    def is_bound(self) -> bool:
        return self.vif_type not in constants.UNBOUND_VIF_TYPES

    @property
    def needs_drivers(self) -> bool:
        """It has a host, and the drivers have failed or have not been asked."""
        return bool(self.host) and not self.is_bound

    @property
    def segments(self) -> list[Segment]:
        """Each level's, top first."""
        return [level["bound_segment"] for level in self.levels]

    @property
    def migrating_to(self) -> str | None:
        """The host that Nova is moving the port to."""
        host = self.profile.get("migrating_to")
        return host if isinstance(host, str) and host not in ("", self.host) else None

    def uses(self, segment_id: str) -> bool:
        return any(each["id"] == segment_id for each in self.segments)

    def is_on(self, host: str | None) -> bool:
        """Whether it has this host, bound or not. None means any host."""
        return bool(self.host) and host in (None, self.host)

    def is_bound_on(self, host: str | None) -> bool:
        return self.is_bound and self.is_on(host)

    def unbound(self) -> Binding:
        """What the client asked for, with no driver's answer."""
        return Binding(self.host, self.vnic_type, self.profile)

    def bound(
        self, vif_type: str, vif_details: dict[str, Any], levels: Sequence[BindingLevel]
    ) -> Binding:
        drivers = {str(depth): level["bound_driver"] for depth, level in enumerate(levels)}
        details = vif_details | {"bound_drivers": drivers}
        return replace(self, vif_type=vif_type, vif_details=details, levels=list(levels))

    def failed(self) -> Binding:
        return replace(self, vif_type=constants.VIF_TYPE_BINDING_FAILED, vif_details={}, levels=[])

    def declined_by(self, driver: str, level: int, reason: str) -> Binding:
        text = reason[:1000].encode(errors="replace").decode()
        latest = Declined(driver=driver, level=level, reason=text)
        return replace(self, declined=[*self.declined, latest])
