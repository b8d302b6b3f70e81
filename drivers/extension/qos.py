"""The extension driver that the `qos` service plugin asks for."""

from ml2core.api import ExtensionDriver


class QosExtensionDriver(ExtensionDriver):
    """Lets the qos service plugin give policies to ports and networks.

    The service plugin adds the attributes, so without it this driver does nothing, as in Neutron.
    """
