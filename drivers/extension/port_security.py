"""The port-security extension."""

from ml2core.api import (
    Attribute,
    Conflict,
    ExtensionDriver,
    RequestContext,
    ResourceDict,
    parsers,
    rules,
)

_ENABLED = "port_security_enabled"


class PortSecurityExtensionDriver(ExtensionDriver):
    """Turns anti-spoofing and security groups on or off for a port."""

    extension_alias = "port-security"
    attributes = {
        "network": [Attribute(_ENABLED, parsers.boolean, default=True)],
        "port": [
            Attribute(
                _ENABLED,
                parsers.boolean,
                default=True,
                inherit=True,
                write_rule=rules.NETWORK_MEMBER,
            )
        ],
    }

    def process_create_port(
        self, plugin_context: RequestContext, data: ResourceDict, result: ResourceDict
    ) -> None:
        # The cloud's own ports forward for others, so they are trusted.
        if result["device_owner"].startswith("network:"):
            result[_ENABLED] = False
        self.process_update_port(plugin_context, data, result)

    def process_update_port(
        self, plugin_context: RequestContext, data: ResourceDict, result: ResourceDict
    ) -> None:
        if result["allowed_address_pairs"] and not result[_ENABLED]:
            raise Conflict(
                f"A port with allowed_address_pairs needs {_ENABLED}.",
                error_type="AddressPairAndPortSecurityRequired",
            )
