"""The DNS service plugin. It is always loaded, and adds nothing until a driver asks for it."""

import functools
import logging
import re
from collections.abc import Sequence

from ml2core.api import (
    Attribute,
    BadRequest,
    Edit,
    RequestContext,
    ResourceDict,
    ResourceExtension,
    ServicePlugin,
    Write,
    parsers,
)

from . import names

LOG = logging.getLogger(__name__)

_DOMAIN = Attribute("dns_domain", names.domain, default="")
_WITH_SUBNETS = {"subnet_dns_publish_fixed_ip", "dns_domain_keywords"}
_WITH_PORT_DOMAINS = {"dns_domain_ports", *_WITH_SUBNETS}
_DRIVERS = {"dns", *_WITH_PORT_DOMAINS}


class DnsService(ServicePlugin):
    """DNS names."""

    def get_api_resources(self) -> Sequence[ResourceExtension]:
        drivers = _DRIVERS.intersection(self.core.conf.ml2.extension_drivers)
        if not drivers:
            return []
        ports = _Ports(self.core.conf.dns_domain, has_domain=bool(drivers & _WITH_PORT_DOMAINS))
        if not ports.keeps_names:
            LOG.warning("Ports keep no dns_name until [DEFAULT] dns_domain is a domain of yours")
        parts = [_Networks(), ports]
        if drivers & _WITH_SUBNETS:
            parts.append(_Subnets())
        if self.core.get_service_plugin("router"):
            parts.append(_FloatingIps())
        return parts


class _Networks(ResourceExtension):
    name = "network"
    attributes = (_DOMAIN,)


class _Subnets(ResourceExtension):
    name = "subnet"
    attributes = (Attribute("dns_publish_fixed_ip", parsers.boolean, default=False),)


class _Ports(ResourceExtension):
    name = "port"

    def __init__(self, domain: str, has_domain: bool) -> None:
        self._domain = f"{domain.lower().removesuffix('.')}." if domain else ""
        #: As in Neutron, a cloud that has chosen no domain accepts names and drops them.
        self.keeps_names = self._domain not in ("", "openstacklocal.")
        parse = functools.partial(names.host_name, within=self._domain if self.keeps_names else "")
        self.attributes = (
            Attribute("dns_name", parse, default=""),
            Attribute("dns_assignment", stored=False),
            *([_DOMAIN] if has_domain else []),
        )

    def prepare(self, write: Write, edits: Sequence[Edit]) -> None:
        if self.keeps_names:
            return
        for edit in edits:
            if edit.document is not None:
                for key in edit.document.keys() & {"dns_name", "dns_domain"}:
                    edit.document[key] = (edit.original or {}).get(key, "")

    def complete_views(self, context: RequestContext, views: Sequence[ResourceDict]) -> None:
        for port in views:
            port["dns_assignment"] = [
                self._assignment(port["dns_name"], ip["ip_address"]) for ip in port["fixed_ips"]
            ]

    def _assignment(self, dns_name: str, address: str) -> dict[str, str]:
        host = dns_name or "host-" + re.sub("[.:]", "-", address)
        fqdn = names.qualified(host, self._domain)
        return {"ip_address": address, "hostname": host, "fqdn": fqdn}


class _FloatingIps(ResourceExtension):
    name = "floatingip"
    attributes = (
        Attribute("dns_name", names.relative_name, default="", allow_put=False),
        Attribute("dns_domain", names.domain, default="", allow_put=False),
    )

    def prepare(self, write: Write, edits: Sequence[Edit]) -> None:
        for new in (edit.document for edit in edits if edit.document and not edit.original):
            if bool(new["dns_name"]) != bool(new["dns_domain"]):
                raise BadRequest("A floating IP needs both dns_name and dns_domain, or neither.")
