"""Extension drivers add attributes to networks, subnets and ports."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar

from .attributes import Attribute
from .contexts import RequestContext, ResourceDict
from .driver import Driver

if TYPE_CHECKING:
    from sqlalchemy.orm import Session


class ExtensionDriver(Driver):
    """A driver that adds attributes to networks, subnets or ports.

    Declaring `attributes` is enough: the core validates, stores, shows and filters them.

    `process_*` runs in the transaction, after the row is written and before the precommit hooks.
    `data` is the request, without what it omits; `result` is the resource. Raise to refuse the
    request. What the hook puts in `result` under a stored attribute is kept.

    `extend_*_dict` adds to `result` what the driver computes or keeps in its own tables.
    `base_model` has the stored attributes, such as `base_model.id`.
    """

    #: The attributes that the driver adds, under "network", "subnet" or "port".
    attributes: ClassVar[Mapping[str, Sequence[Attribute]]] = {}

    @property
    def extension_alias(self) -> str | None:
        """The driver's name in /v2.0/extensions."""
        return None

    @property
    def extension_aliases(self) -> Sequence[str]:
        return [self.extension_alias] if self.extension_alias else []

    def extend_page(self, session: Session, resource: str, results: Sequence[ResourceDict]) -> None:
        """Like `extend_*_dict`, for all the results of a list at once: one query can serve them."""

    def process_create_network(
        self, plugin_context: RequestContext, data: ResourceDict, result: ResourceDict
    ) -> None:
        pass

    def process_update_network(
        self, plugin_context: RequestContext, data: ResourceDict, result: ResourceDict
    ) -> None:
        pass

    def extend_network_dict(self, session: Session, base_model: Any, result: ResourceDict) -> None:
        pass

    def process_create_subnet(
        self, plugin_context: RequestContext, data: ResourceDict, result: ResourceDict
    ) -> None:
        pass

    def process_update_subnet(
        self, plugin_context: RequestContext, data: ResourceDict, result: ResourceDict
    ) -> None:
        pass

    def extend_subnet_dict(self, session: Session, base_model: Any, result: ResourceDict) -> None:
        pass

    def process_create_port(
        self, plugin_context: RequestContext, data: ResourceDict, result: ResourceDict
    ) -> None:
        pass

    def process_update_port(
        self, plugin_context: RequestContext, data: ResourceDict, result: ResourceDict
    ) -> None:
        pass

    def extend_port_dict(self, session: Session, base_model: Any, result: ResourceDict) -> None:
        pass
