"""The resource types that a registry knows."""

from oslo_versionedobjects.base import VersionedObject

from ..errors import InvalidResourceType
from .objects import FirewallGroup, Network, Port, QosPolicy, SecurityGroup, Subnet


class ResourceClasses:
    """To begin with, those that ml2core ships."""

    def __init__(self) -> None:
        self._classes: dict[str, type[VersionedObject]] = {
            cls.obj_name(): cls
            for cls in (Network, Subnet, Port, SecurityGroup, QosPolicy, FirewallGroup)
        }

    def register_resource_class(self, cls: type[VersionedObject]) -> None:
        """Add a type, or replace the class of that name."""
        if not (isinstance(cls, type) and issubclass(cls, VersionedObject)):
            raise InvalidResourceType(f"{cls!r} is not a class of versioned objects.")
        self._classes[cls.obj_name()] = cls

    def resource_class(self, resource_type: str) -> type[VersionedObject]:
        if not isinstance(resource_type, str) or resource_type not in self._classes:
            known = ", ".join(sorted(self._classes))
            raise InvalidResourceType(
                f"Unknown resource type {resource_type!r}. The known types are {known}."
            )
        return self._classes[resource_type]

    @property
    def resource_versions(self) -> dict[str, str]:
        """What an agent puts in its heartbeat."""
        return {name: cls.VERSION for name, cls in self._classes.items()}
