"""The resource types that a registry knows."""

from typing import Any

from oslo_versionedobjects.base import VersionedObject, VersionedObjectRegistry
from oslo_versionedobjects.fields import ListOfObjectsField, ObjectField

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
        self._classes[cls.obj_name()] = VersionedObjectRegistry.objectify(cls)

    def resource_class(self, resource_type: str) -> type[VersionedObject]:
        if not isinstance(resource_type, str) or resource_type not in self._classes:
            known = ", ".join(sorted(self._classes))
            raise InvalidResourceType(
                f"Unknown resource type {resource_type!r}. The known types are {known}."
            )
        return self._classes[resource_type]

    def from_primitive(self, primitive: dict[str, Any]) -> Any:
        """The object that was sent. oslo alone would look for classes in the process's table."""
        cls = self.resource_class(primitive["versioned_object.name"])
        data = dict(primitive["versioned_object.data"])
        for name, field in cls.fields.items():
            if isinstance(field, ObjectField) and data.get(name):
                data[name] = self._child(data[name])
            elif isinstance(field, ListOfObjectsField) and data.get(name):
                data[name] = list(map(self._child, data[name]))
        resource = cls()
        resource.VERSION = primitive["versioned_object.version"]
        for name in cls.fields.keys() & data.keys():
            setattr(resource, name, cls.fields[name].from_primitive(resource, name, data[name]))
        changed = primitive.get("versioned_object.changes", ())
        if unchanged := cls.fields.keys() - changed:
            resource.obj_reset_changes(unchanged)
        return resource

    def _child(self, primitive: dict[str, Any]) -> Any:
        """One of a class that only oslo knows is left to oslo."""
        is_ours = primitive["versioned_object.name"] in self._classes
        return self.from_primitive(primitive) if is_ours else primitive

    @property
    def resource_versions(self) -> dict[str, str]:
        """What an agent puts in its heartbeat."""
        return {name: cls.VERSION for name, cls in self._classes.items()}
