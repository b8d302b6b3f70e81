"""Resources as versioned objects. Raise a class's VERSION whenever its fields change."""

from collections.abc import Mapping
from typing import Any, ClassVar, Self

from oslo_versionedobjects import base
from oslo_versionedobjects import fields as ovo

from ml2core.api import ResourceDict


class JsonField(ovo.AutoTypedField[Any]):
    """Any JSON value, passed as it is."""

    AUTO_TYPE: ovo.FieldType[Any] = ovo.FieldType()


class Resource(base.VersionedObject):
    """A subclass sets `VERSION` and `fields`, and overrides `obj_make_compatible` from 1.1 on."""

    #: The document's key for each field that has another name.
    document_keys: ClassVar[Mapping[str, str]] = {}

    fields = {
        "id": ovo.StringField(),
        "project_id": ovo.StringField(nullable=True),
        "revision_number": ovo.IntegerField(),
        # The document's other keys, such as those that extension drivers add.
        "extensions": JsonField(),
    }

    id: str
    revision_number: int
    extensions: dict[str, Any]

    def __init_subclass__(cls) -> None:
        # Not register(): that table is the process's, and would let one class replace another.
        base.VersionedObjectRegistry.objectify(cls)

    @classmethod
    def obj_class_from_name(cls, objname: str, objver: str) -> type[base.VersionedObject]:
        return cls if objname == cls.obj_name() else super().obj_class_from_name(objname, objver)

    @classmethod
    def from_document(cls, document: Mapping[str, Any]) -> Self:
        """Make the object from the dict that the API shows."""
        rest = dict(document)
        keys = {name: cls.document_keys.get(name, name) for name in cls.fields}
        del keys["extensions"]
        values = {name: rest.pop(key) for name, key in keys.items() if key in rest}
        resource = cls(**values, extensions=rest)
        resource.obj_reset_changes()
        return resource

    def to_document(self) -> ResourceDict:
        """The reverse of `from_document`."""
        document = {
            self.document_keys.get(name, name): getattr(self, name)
            for name in self.fields
            if self.obj_attr_is_set(name)
        }
        return {**document.pop("extensions", {}), **document}


class Network(Resource):
    VERSION = "1.0"
    document_keys = {"external": "router:external"}
    fields = {
        "name": ovo.StringField(nullable=True),
        "admin_state_up": ovo.BooleanField(),
        "status": ovo.StringField(),
        "shared": ovo.BooleanField(),
        "external": ovo.BooleanField(),
        "mtu": ovo.IntegerField(nullable=True),
        "subnets": JsonField(),
        # Always a list, unlike the API's.
        "segments": JsonField(),
    }


class Subnet(Resource):
    VERSION = "1.0"
    fields = {
        "name": ovo.StringField(nullable=True),
        "network_id": ovo.StringField(),
        "ip_version": ovo.IntegerField(),
        "cidr": ovo.StringField(),
        "gateway_ip": ovo.StringField(nullable=True),
        "enable_dhcp": ovo.BooleanField(),
        "ipv6_ra_mode": ovo.StringField(nullable=True),
        "ipv6_address_mode": ovo.StringField(nullable=True),
        "allocation_pools": JsonField(),
        "dns_nameservers": JsonField(),
        "host_routes": JsonField(),
    }


class Port(Resource):
    VERSION = "1.0"
    document_keys = {
        "host": "binding:host_id",
        "vnic_type": "binding:vnic_type",
        "profile": "binding:profile",
        "vif_type": "binding:vif_type",
        "vif_details": "binding:vif_details",
    }
    fields = {
        "name": ovo.StringField(nullable=True),
        "network_id": ovo.StringField(),
        "mac_address": ovo.StringField(),
        "admin_state_up": ovo.BooleanField(),
        "status": ovo.StringField(),
        "device_id": ovo.StringField(nullable=True),
        "device_owner": ovo.StringField(nullable=True),
        "fixed_ips": JsonField(),
        "host": ovo.StringField(nullable=True),
        "vnic_type": ovo.StringField(),
        "profile": JsonField(nullable=True),
        "vif_type": ovo.StringField(),
        "vif_details": JsonField(nullable=True),
        # As in a driver's PortContext, but [] if the port is unbound.
        "binding_levels": JsonField(),
    }


class SecurityGroup(Resource):
    VERSION = "1.0"
    fields = {
        # As the API shows them, but with each protocol as a number. Stateless rules, and those
        # that name an address group, are in the document's `extended_rules` instead.
        "rules": JsonField(),
        # The fixed addresses and address pairs of the group's ports. Pushes may leave them out.
        "member_addresses": JsonField(),
    }


class QosPolicy(Resource):
    VERSION = "1.0"
    fields = {
        # As the API shows them, each with its `type`.
        "rules": JsonField(),
    }


class FirewallGroup(Resource):
    VERSION = "1.0"
    fields = {
        "admin_state_up": ovo.BooleanField(),
        "ports": JsonField(),
        # In order, each with its id and the attributes that affect traffic.
        "ingress_rule_list": JsonField(),
        "egress_rule_list": JsonField(),
        # It rises whenever one of the above changes.
        "generation": ovo.IntegerField(),
        # By port id, whether an agent could load this generation.
        "loaded": JsonField(),
    }
