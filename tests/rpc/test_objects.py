import hashlib
import importlib
import pkgutil

import ml2core
from ml2core.rpc.callbacks import Port, Resource

# A mismatch means that a class's fields have changed. Raise its VERSION, teach its
# obj_make_compatible the old one, and only then put the new fingerprint here.
FINGERPRINTS = {
    "Network": "1.0-864884afe29b",
    "Subnet": "1.0-b68b2d989598",
    "Port": "1.0-89c9fa95f9c2",
    "SecurityGroup": "1.0-521ec58c6b3d",
    "QosPolicy": "1.0-a1db238f3117",
    "FirewallGroup": "1.0-8f9945ef859c",
}


def shipped_classes():
    for module in pkgutil.walk_packages(ml2core.__path__, "ml2core."):
        if module.name.startswith(("ml2core.rpc.", "ml2core.services.")):
            importlib.import_module(module.name)
    return [cls for cls in Resource.__subclasses__() if cls.__module__.startswith("ml2core.")]


def fingerprint(cls):
    shape = sorted(
        (name, cls.document_keys.get(name, name), type(field).__name__, field.nullable)
        for name, field in cls.fields.items()
    )
    return f"{cls.VERSION}-{hashlib.sha256(repr(shape).encode()).hexdigest()[:12]}"


def test_no_object_changes_without_a_new_version():
    assert {cls.obj_name(): fingerprint(cls) for cls in shipped_classes()} == FINGERPRINTS


def test_a_document_survives_the_wire_with_keys_that_the_class_does_not_know():
    document = {"id": "p", "binding:host_id": "h1", "fixed_ips": [{"a": 1}], "acme:colour": None}
    primitive = Port.from_document(document).obj_to_primitive()
    assert primitive["versioned_object.data"]["host"] == "h1"
    assert Port.obj_from_primitive(primitive).to_document() == document
