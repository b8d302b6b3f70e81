"""The names in `[ml2] extension_drivers` that turn the DNS service on. Each adds to the last."""

from ml2core.api import ExtensionDriver


class Dns(ExtensionDriver):
    """DNS names of ports and floating IPs, and domains of networks."""

    extension_alias = "dns-integration"


class DnsDomainPorts(ExtensionDriver):
    """DNS names, and a domain for each port."""

    extension_aliases = ("dns-integration", "dns-domain-ports")


class SubnetDnsPublishFixedIp(ExtensionDriver):
    """DNS names, and a mark on the subnets whose addresses are to be published."""

    extension_aliases = (*DnsDomainPorts.extension_aliases, "subnet-dns-publish-fixed-ip")


class DnsDomainKeywords(ExtensionDriver):
    """DNS names, with keywords such as <project_id> in domains."""

    extension_aliases = (
        *SubnetDnsPublishFixedIp.extension_aliases,
        "dns-integration-domain-keywords",
    )
